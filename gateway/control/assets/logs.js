// A function's log.

import { get } from "./api.js";
import { h, patch } from "./dom.js";
import { printable, when } from "./format.js";
import { failure } from "./live.js";
import { empty, link } from "./parts.js";

const MOST_ENTRIES = 300;

/** @type {(entry: LogEntry, linked?: boolean) => HTMLElement} */
export function logEntry({ time, invocation, source, text }, linked) {
  const stamp = linked && invocation ? link(when(time), "invocations", invocation) : h("span", {}, when(time));
  return h(
    "div",
    { class: source },
    stamp,
    h("span", {}, source),
    h("pre", {}, printable(text.replace(/^\n+/, "").trimEnd())),
  );
}

/** Follows the log, as `tail -f` does. @param {AbortSignal} signal @param {string} tenant @param {string} name */
export function liveLog(signal, tenant, name) {
  const [status, log] = [
    h("div", { class: "stack" }),
    h("div", { class: "log", role: "log", tabindex: 0, "aria-label": "Log entries" }),
  ];
  /** @type {number | undefined} */
  let after;
  async function read() {
    /** @type {Logs} */
    const logs = await get(`/functions/${name}/logs`, { tenant, after, wait: true, limit: MOST_ENTRIES }, signal);
    const wasAtEnd = log.scrollHeight - log.scrollTop - log.clientHeight < 20;
    after = logs.next;
    log.append(...logs.items.slice(-MOST_ENTRIES).map((entry) => logEntry(entry, true)));
    while (log.childElementCount > MOST_ENTRIES) log.firstElementChild?.remove();
    if (wasAtEnd) log.scrollTop = log.scrollHeight;
    patch(status, !log.firstChild && empty("Nothing yet. What the function prints appears here, and why calls fail."));
  }
  (async () => {
    while (!signal.aborted) {
      if (!document.hidden) await read().catch((error) => patch(status, failure(error)));
      await new Promise((resolve) => setTimeout(resolve, 1000));
    }
  })();
  return [status, log];
}
