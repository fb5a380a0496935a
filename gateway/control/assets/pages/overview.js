import { activity } from "../activity.js";
import { get, session } from "../api.js";
import { live } from "../live.js";
import { nodes } from "../nodes.js";
import { card, columns, empty, heading, link, rangePicker } from "../parts.js";
import { quarantines } from "../quarantines.js";
import { noFunctions, rankedTable, ranking } from "../ranking.js";

/** @param {Visit} visit */
export function overview(visit) {
  const top = (/** @type {string} */ sort) => get("/rankings", { sort, range: session.range, limit: 4 });
  /** @param {Ranking[]} rankings */
  function leaders([byCpu, byErrors]) {
    if (byCpu.total === 0) return card("Get started", null, noFunctions());
    /** @type {(rows: Ranked[], otherwise: string) => Child} */
    const list = (rows, otherwise) => (rows.length > 0 ? rankedTable(rows, !visit.me.tenant) : empty(otherwise));
    const [busy, failing] = [byCpu.items.filter((it) => it.invocations), byErrors.items.filter((it) => it.errors)];
    return columns(
      card("Busiest", link("All functions", "functions"), list(busy, "No calls. Each function's page has its URL.")),
      card("Failing", null, list(failing, "No call has failed in this time.")),
    );
  }
  const [headline, rest] = activity(visit.signal);
  return [
    heading("Overview", [], rangePicker()),
    quarantines(visit),
    headline,
    live(visit.signal, () => Promise.all([top("cpu"), top("errors")]), leaders, 5000),
    rest,
    !visit.me.tenant && nodes(visit),
  ];
}

/** @param {Visit} visit */
export const functions = (visit) => [heading("Functions", [], rangePicker()), ranking(visit, "functions")];

/** @param {Visit} visit */
export const tenants = (visit) => [heading("Tenants", [], rangePicker()), ranking(visit, "tenants")];
