// Parts of a page that keep themselves up to date.

import { h, patch } from "./dom.js";

/** A request is followed by a pause this many times as long as it took, which bounds a page's cost to the server. */
const PAUSE_FACTOR = 50;
const LONGEST_PAUSE_MS = 20_000;

/** Has every live part load again, now. */
export const refresh = () => dispatchEvent(new Event("refresh"));

/** @param {unknown} error */
export const failure = (error) =>
  h("p", { class: "notice bad", role: "alert" }, error instanceof Error ? error.message : String(error));

/**
 * Shows `render` of what `load` gives, and does so again every so often while the tab is visible, and on `refresh`.
 * @template T
 * @param {AbortSignal} signal
 * @param {() => Promise<T>} load
 * @param {(data: T, redraw: () => void) => Child} render
 * @param {number} pause The least milliseconds between loads, or 0 to load only on `refresh`.
 */
export function live(signal, load, render, pause = 3000) {
  const [problem, content] = [h("div", { class: "stack" }), h("div", { class: "stack", "aria-busy": "true" })];
  let [timer, latest] = [0, 0];
  async function update() {
    clearTimeout(timer);
    if (signal.aborted || (document.hidden && latest > 0)) return;
    const [turn, start] = [++latest, performance.now()];
    try {
      const data = await load();
      if (turn !== latest) return;
      const redraw = () => patch(content, render(data, redraw));
      patch(problem, null);
      redraw();
    } catch (error) {
      if (turn !== latest) return;
      patch(problem, failure(error));
    }
    content.removeAttribute("aria-busy");
    const earned = Math.min(PAUSE_FACTOR * (performance.now() - start), LONGEST_PAUSE_MS);
    if (pause) timer = setTimeout(update, Math.max(pause, earned));
  }
  addEventListener("refresh", update, { signal });
  document.addEventListener("visibilitychange", update, { signal });
  update();
  return h("div", { class: "live" }, problem, content);
}
