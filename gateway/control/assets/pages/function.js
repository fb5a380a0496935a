import { get, send } from "../api.js";
import { histogram, meter } from "../charts.js";
import { h } from "../dom.js";
import * as format from "../format.js";
import { live, refresh } from "../live.js";
import { liveLog } from "../logs.js";
import * as parts from "../parts.js";
import { quarantines } from "../quarantines.js";

const { action, button, card, empty, link, table } = parts;
/** The calls that the histogram is made of. */
const SAMPLE = 500;
const CALLS_A_PAGE = 10;

/** @param {AbortSignal} signal @param {string} tenant @param {string} name */
function versions(signal, tenant, name) {
  /** @param {Version[]} all */
  function list(all) {
    const newestLive = all.find((it) => it.percent > 0)?.version ?? 0;
    /** @param {Version} version */
    const choose = ({ version, percent }) =>
      percent < 100 &&
      action(
        version < newestLive ? "Roll back" : "Make live",
        `All calls to ${name} will go to version ${version}.`,
        () => send("POST", `/functions/${name}/rollback`, { tenant }, { version }),
      );
    /** @param {Version} version */
    const traffic = ({ percent }) =>
      percent > 0 && h("div", { class: "split" }, meter([["c0", percent]], 100), `${percent}%`);
    return table(all, [
      ["Version", (it) => h("b", {}, `v${it.version}`)],
      ["Traffic", traffic],
      ["Deployed", (it) => format.when(it.created), "wide"],
      ["Size", (it) => format.bytes(it.bytes), "number wide"],
      ["Action", choose, "number"],
    ]);
  }
  const load = () => get(`/functions/${name}/versions`, { tenant, limit: 1000 });
  return card(
    "Versions",
    null,
    h(
      "div",
      { class: "short" },
      live(signal, load, (page) => list(page.items), 5000),
    ),
  );
}

/** @param {Page<Invocation>} page */
function cycles({ items }) {
  if (items.length === 0) return empty("No calls yet. Open the function's URL, above, to make one.");
  const sorted = items.map((call) => call.cycles).sort((a, b) => a - b);
  const at = (/** @type {number} */ share) => format.count(sorted[Math.ceil(share * sorted.length) - 1]);
  const summary = `Of the last ${items.length} calls: median ${at(0.5)}, p99 ${at(0.99)}, most ${at(1)}.`;
  return [histogram(sorted, "cycles"), h("p", { class: "faint" }, summary)];
}

/** @param {Visit} visit @param {string} tenant @param {string} name */
function invocations({ signal, query }, tenant, name) {
  let failed = query.has("failed");
  /** Where each page after the first begins, up to the one that is shown. @type {string[]} */
  let trail = [];
  const go = (/** @type {string[]} */ to) => {
    trail = to;
    refresh();
  };
  /** @param {Page<Invocation>} page */
  function render(page) {
    const { items, next } = page;
    const list = table(items, [
      ["Time", (call) => link(format.when(call.time), "invocations", call.id)],
      ["Outcome", (call) => parts.outcomeBadge(call.outcome)],
      ["Status", (call) => String(call.status || "–"), "wide"],
      ["Version", (call) => `v${call.version}`, "wide"],
      ["Cycles", (call) => format.count(call.cycles), "number wide"],
      ["CPU", (call) => format.duration(call.cpu_ns), "number"],
      ["Wall", (call) => format.duration(call.wall_ns), "number"],
      ["Memory", (call) => format.bytes(call.memory_bytes), "number wide"],
    ]);
    const newer = button("Newer", trail.length > 0 && (() => go(trail.slice(0, -1))));
    const older = button("Older", next !== null && (() => go([...trail, next])));
    const nothing = empty(failed ? "No call has failed." : "Each call appears here within seconds.");
    return [
      items.length > 0 ? list : nothing,
      (next || trail.length > 0) && h("footer", {}, newer, older),
      parts.warnings(page),
    ];
  }
  const filter = parts.choice("Calls to show", ["All", "Failed"], failed ? "Failed" : "All", (option) => {
    [failed, trail] = [option === "Failed", []];
  });
  const load = () => get("/invocations", { tenant, function: name, failed, after: trail.at(-1), limit: CALLS_A_PAGE });
  return card("Invocations", filter, live(signal, load, render));
}

/** @param {Visit} visit */
export function oneFunction(visit) {
  const { signal, path } = visit;
  const [tenant, name] = path;
  /** @param {Deployed} deployed */
  const address = ({ url }) => h("a", { class: "url", href: url, target: "_blank", rel: "noopener noreferrer" }, url);
  const sample = () => get("/invocations", { tenant, function: name, limit: SAMPLE });
  const trail = [link("Functions", "functions"), parts.tenantLink(tenant)];
  return [
    parts.heading(
      name,
      trail,
      live(signal, () => get(`/functions/${name}`, { tenant }), address, 0),
    ),
    quarantines(visit, tenant, name),
    parts.columns(
      versions(signal, tenant, name),
      card("Cycles for each call", null, live(signal, sample, cycles, 5000)),
    ),
    invocations(visit, tenant, name),
    card("Live log", null, liveLog(signal, tenant, name)),
  ];
}
