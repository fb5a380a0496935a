// The figures and charts of everyone's activity, or of one tenant's.

import { get, session } from "./api.js";
import { timeChart } from "./charts.js";
import { h, patch } from "./dom.js";
import * as format from "./format.js";
import { live } from "./live.js";
import { stats } from "./parts.js";

const COLORS = ["c0", "c1", "c2", "c3", "c4"];

/** @type {(point: Point, wanted: (outcome: string) => boolean) => number} */
const calls = (point, wanted) =>
  format.sum(Object.entries(point.outcomes).map(([outcome, count]) => (wanted(outcome) ? count : 0)));

/** @param {string} outcome */
const isError = (outcome) => outcome !== "ok" && outcome !== "paused";

/** @param {Record<string, number>} amounts */
const largestFirst = (amounts) => Object.keys(amounts).sort((a, b) => amounts[b] - amounts[a]);

/** @param {Chart} chart */
function figures({ points, total }) {
  const [all, failed] = [calls(total, () => true), calls(total, isError)];
  const [median, , slowest] = total.latency_ns;
  const now = points[points.length - 1];
  const load = format.percent(total.cpu_ns / 1e9 / total.seconds);
  return stats([
    ["Requests", format.count(all), `${format.rate(all / total.seconds)} on average`],
    [
      "Failed",
      all ? format.percent(failed / all) : "–",
      `${format.whole(failed)} requests`,
      failed ? "bad" : undefined,
    ],
    [
      "Median latency",
      median ? format.duration(median) : "–",
      slowest ? `p99 ${format.duration(slowest)}` : "no calls",
    ],
    ["CPU billed", format.duration(total.cpu_ns), `${load} of one core`],
    ["Memory", format.bytes(now.memory_bytes), `in ${format.whole(now.noodles)} noodle${now.noodles === 1 ? "" : "s"}`],
  ]);
}

/** @param {Chart} chart @returns {Parameters<typeof timeChart>[0][]} */
function charts({ points, total }) {
  /** @type {(name: string, color: string, read: (point: Point) => number | undefined) => import("./charts.js").Series} */
  const series = (name, color, read) => ({ name, color, values: points.map(read), overall: read(total) });
  // A step that has only just begun would turn a few calls into a spike.
  /** @type {(name: string, color: string, read: (point: Point) => number) => import("./charts.js").Series} */
  const perSecond = (name, color, read) => series(name, color, (point) => read(point) / Math.max(2, point.seconds));
  /** @type {typeof perSecond} */
  const counted = (name, color, read) => ({ ...perSecond(name, color, read), summary: format.count(read(total)) });
  /** @param {"latency_ns" | "queue_wait_ns"} field */
  const percentiles = (field) =>
    ["p50", "p90", "p99"].map((name, at) => series(name, COLORS[at], (it) => it[field][at]));

  const errors = largestFirst(total.outcomes).filter(isError);
  const failures = errors.slice(0, 4).map((name, at) => counted(name, `e${at}`, (it) => it.outcomes[name] ?? 0));
  if (errors.length > 4)
    failures.push(counted("others", "rest", (it) => calls(it, (name) => errors.indexOf(name) >= 4)));

  const tenants = largestFirst(total.cpu_ns_by_tenant);
  const named = tenants.slice(0, COLORS.length).sort();
  /** @type {(point: Point, tenant: string) => number} */
  const cpuOf = (point, tenant) => point.cpu_ns_by_tenant[tenant] ?? 0;
  const cpu = named.map((name, at) => perSecond(name, COLORS[at], (it) => cpuOf(it, name) / 1e9));
  const unnamed = (/** @type {Point} */ it) => (it.cpu_ns - format.sum(named.map((name) => cpuOf(it, name)))) / 1e9;
  if (tenants.length > named.length) cpu.push(perSecond("others", "rest", unnamed));

  const requests = [
    counted("answered", "c0", (it) => calls(it, (outcome) => !isError(outcome))),
    counted("failed", "e0", (it) => calls(it, isError)),
  ];
  return [
    { title: "Requests", label: format.rate, series: requests },
    { title: "Latency", label: format.duration, lines: true, series: percentiles("latency_ns") },
    { title: "CPU by tenant, of one core", label: format.percent, series: cpu },
    { title: "Failures by outcome", label: format.rate, series: failures },
    { title: "Queue wait", label: format.duration, lines: true, series: percentiles("queue_wait_ns") },
    { title: "Memory", label: format.bytes, base: 2, series: [series("peak", "c2", (it) => it.memory_bytes)] },
    { title: "Noodles", label: format.count, base: 2, series: [series("peak", "c3", (it) => it.noodles)] },
    { title: "Cold starts", label: format.rate, series: [counted("started", "c4", (it) => it.cold_starts)] },
    { title: "Preemptions", label: format.rate, series: [counted("turns", "c1", (it) => it.preemptions)] },
  ];
}

/** The headline figures and charts, and the rest. @param {AbortSignal} signal @param {string} [tenant] */
export function activity(signal, tenant) {
  const rest = h("div", { class: "charts" });
  /** @type {number | undefined} */
  let cursor;
  /** @type {(chart: Chart, redraw: () => void) => Child} */
  function render(chart, redraw) {
    const move = (/** @type {number | undefined} */ to) => {
      if (cursor === to) return;
      cursor = to;
      redraw();
    };
    const times = chart.points.map((point) => point.start);
    const frame = { times, step: chart.step_seconds, cursor: times[cursor ?? -1] ? cursor : undefined, move };
    const drawn = charts(chart).map((it) => timeChart(it, frame));
    patch(rest, drawn.slice(3));
    return [figures(chart), h("div", { class: "charts" }, drawn.slice(0, 3))];
  }
  return [live(signal, () => get("/history", { tenant, range: session.range }), render, 2000), rest];
}
