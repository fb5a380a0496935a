// Charts, drawn in SVG that stretches to its box. Their labels are HTML, so that text keeps its size.

import { h, svg } from "./dom.js";
import * as format from "./format.js";

/** @typedef {{name: string, color: string, values: (number | undefined)[], overall?: number, summary?: string}} Series */

/** A round number, at least `most`, whose half is round too. @param {number} most @param {number} base */
function ceiling(most, base) {
  if (base === 2) return 2 ** Math.max(1, Math.ceil(Math.log2(most || 1024)));
  const power = 10 ** Math.floor(Math.log10(most || 1));
  return power * ([1, 2, 3, 4, 6, 8].find((step) => step * power >= most) ?? 10);
}

/** @type {(top: number, label: (value: number) => string) => Child} */
const scale = (top, label) =>
  h(
    "div",
    { class: "y-axis", "aria-hidden": "true" },
    ...[top, top / 2, 0].map((value) => h("span", {}, label(value))),
  );

/** @type {(labels: string[]) => Child} */
const axis = (labels) =>
  h("div", { class: "x-axis", "aria-hidden": "true" }, ...labels.map((label) => h("span", {}, label)));

/** @type {(width: number, attributes: import("./dom.js").Attributes, ...marks: Child[]) => Child} */
const plot = (width, attributes, ...marks) =>
  svg(
    "svg",
    { class: "plot", viewBox: `0 0 ${width} 100`, preserveAspectRatio: "none", role: "img", ...attributes },
    svg("path", { class: "grid-lines", d: `M0 0H${width}M0 50H${width}M0 100H${width}` }),
    marks,
  );

/** @type {(color: string, name: string, value: string) => Child} */
export const key = (color, name, value) => h("li", { class: color }, h("span", {}, name), h("b", {}, value));

/**
 * Series over time, as stacked bars or as lines. The legend reads the point under the cursor, which the pointer and
 * the arrow keys move, or else each series' `summary` or `overall`.
 * @param {{title: string, series: Series[], label: (value: number) => string, lines?: boolean, base?: number}} chart
 * @param {{times: string[], step: number, cursor: number | undefined, move: (to: number | undefined) => void}} frame
 */
export function timeChart({ title, series, label, lines, base = 10 }, { times, step, cursor, move }) {
  const heights = times.map((_, at) => series.map(({ values }) => values[at] ?? 0));
  const most = Math.max(...heights.map((all) => (lines ? Math.max(0, ...all) : format.sum(all))));
  const top = ceiling(most, base);
  const y = (/** @type {number} */ value) => (100 - (100 * value) / top).toFixed(2);
  const marks = series.map(({ color, values }, index) => {
    const steps = values.map((value, at) => {
      if (value === undefined) return "";
      if (lines) return `${values[at - 1] === undefined ? "M" : "L"}${at + 0.5} ${y(value)}h0`;
      const below = format.sum(heights[at].slice(0, index));
      return value > 0 ? `M${at + 0.12} ${y(below)}V${y(below + value)}h0.76V${y(below)}z` : "";
    });
    return svg("path", { class: `${lines ? "line" : "bars"} ${color}`, d: steps.join("") });
  });
  const last = times.length - 1;
  const within = (/** @type {number} */ at) => Math.max(0, Math.min(last, at));
  const controls = {
    tabindex: 0,
    "aria-label": `${title}. The arrow keys read its values.`,
    onpointermove: (/** @type {PointerEvent & {currentTarget: Element}} */ event) => {
      const box = event.currentTarget.getBoundingClientRect();
      move(within(Math.floor(((event.clientX - box.left) / box.width) * times.length)));
    },
    onkeydown: (/** @type {KeyboardEvent} */ event) => {
      const by = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
      if (by) move(cursor === undefined ? last : within(cursor + by));
    },
    onpointerleave: () => move(undefined),
    onblur: () => move(undefined),
  };
  /** @type {Intl.DateTimeFormatOptions} */
  const style = step > 3600 ? { month: "short", day: "numeric" } : { timeStyle: "short", hourCycle: "h23" };
  const ticks = [0, 1 / 3, 2 / 3].map((part) => new Date(times[Math.round(part * last)]).toLocaleString([], style));
  const legend = series.map(({ name, color, values, overall, summary }) => {
    if (cursor === undefined && summary) return key(color, name, summary);
    const value = cursor === undefined ? overall : values[cursor];
    return key(color, name, value === undefined ? "–" : label(value));
  });
  const band = cursor !== undefined && svg("rect", { class: "cursor", x: cursor, width: 1, height: 100 });
  return h(
    "section",
    { class: "card", "aria-label": title },
    h(
      "header",
      {},
      h("h2", {}, title),
      h("span", { class: "faint" }, cursor !== undefined && format.when(times[cursor])),
    ),
    h("div", { class: "chart" }, scale(top, label), plot(times.length, controls, marks, band), axis([...ticks, "now"])),
    h("ul", { class: "legend" }, legend),
  );
}

/** How many of `values` fall in each step of a logarithmic scale. @param {number[]} values @param {string} unit */
export function histogram(values, unit) {
  const BARS = 36;
  const powers = values.map((value) => Math.log10(Math.max(1, value)));
  const [low, high] = [Math.floor(Math.min(...powers)), Math.floor(Math.max(...powers)) + 1];
  const edge = (/** @type {number} */ bar) => format.count(10 ** (low + ((high - low) * bar) / BARS));
  const counts = new Array(BARS).fill(0);
  for (const power of powers) counts[Math.floor(((power - low) / (high - low)) * BARS)]++;
  const top = ceiling(Math.max(2, ...counts), 10);
  const bars = counts.map((count, at) => {
    const height = count && Math.max(1.5, (100 * count) / top);
    const tip = svg("title", {}, `${count} of ${edge(at)} to ${edge(at + 1)} ${unit}`);
    return svg("rect", { class: "bars c0", x: at + 0.08, width: 0.84, y: 100 - height, height }, tip);
  });
  const ticks = Array.from({ length: high - low + 1 }, (_, step) => format.count(10 ** (low + step)));
  const name = `A histogram of ${unit}, from ${edge(0)} to ${edge(BARS)}`;
  return h("div", { class: "chart" }, scale(top, format.count), plot(BARS, { "aria-label": name }, bars), axis(ticks));
}

/** One bar, of parts laid end to end. @param {[color: string, value: number][]} parts @param {number} whole */
export function meter(parts, whole) {
  const width = (/** @type {number} */ value) => `${(100 * value) / (whole || 1)}%`;
  const bars = parts.map(([color, value], index) => {
    const x = width(format.sum(parts.slice(0, index).map(([, before]) => before)));
    return svg("rect", { class: `bars ${color}`, x, width: width(value), height: "100%" });
  });
  return svg("svg", { class: "meter", "aria-hidden": "true" }, bars);
}
