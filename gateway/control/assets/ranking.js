// Tables of functions or tenants, which the server searches, sorts and pages.

import { get, session } from "./api.js";
import { meter } from "./charts.js";
import { h } from "./dom.js";
import * as format from "./format.js";
import { live, refresh } from "./live.js";
import { badge, card, empty, functionLink, PAGE_SIZE, pager, table, tenantLink } from "./parts.js";

export const noFunctions = () =>
  empty(
    "There are no functions yet. Make one, and deploy it:",
    "linguine new hello --lang js && linguine deploy hello",
  );

/** @type {(row: Ranked) => Child} */
function errors(row) {
  if (row.errors === 0) return h("span", { class: "faint" }, "0");
  const path = row.function ? `functions/${row.tenant}/${row.function}?failed` : `tenants/${row.tenant}`;
  const name = `${row.errors} errors of ${row.function || row.tenant}`;
  return h("a", { class: "bad", href: `#/${path}`, "aria-label": name }, format.whole(row.errors));
}

/**
 * @param {Ranked[]} rows
 * @param {boolean} showsTenant
 * @param {(title: string, order: string) => Child} [title]
 */
export function rankedTable(rows, showsTenant, title = (text) => text) {
  const [areFunctions, most] = [rows[0].function !== "", Math.max(...rows.map((row) => row.cpu_ns))];
  /** @param {Ranked} row */
  const name = (row) => [
    areFunctions ? functionLink(row) : tenantLink(row.tenant),
    areFunctions && showsTenant && h("span", { class: "owner" }, tenantLink(row.tenant)),
    row.suspended && badge("suspended", "warn"),
  ];
  return table(rows, [
    [title(areFunctions ? "Function" : "Tenant", "name"), name, "name"],
    [title("Calls", "calls"), (row) => format.count(row.invocations), "number"],
    [title("Errors", "errors"), errors, "number"],
    [title("CPU", "cpu"), (row) => format.duration(row.cpu_ns), "number"],
    ["Relative CPU", (row) => meter([["c0", row.cpu_ns]], most), "share wide"],
  ]);
}

/** @param {Visit} visit @param {"functions" | "tenants"} of @param {string} [tenant] */
export function ranking({ me, signal }, of, tenant) {
  const view = { search: "", sort: "cpu", offset: 0 };
  /** @param {Partial<typeof view>} change */
  const show = (change) => {
    Object.assign(view, { offset: 0 }, change);
    refresh();
  };
  /** @type {(text: string, sort: string) => Child} */
  const title = (text, sort) =>
    h("button", { class: "sort", "aria-pressed": String(view.sort === sort), onclick: () => show({ sort }) }, text);
  /** @param {Ranking} page */
  function render({ items, total }) {
    if (items.length === 0 && view.offset > 0) show({});
    if (items.length === 0) return view.search ? empty("No name has that in it. Try a shorter search.") : noFunctions();
    return [rankedTable(items, !me.tenant && !tenant, title), pager(view.offset, total, (offset) => show({ offset }))];
  }
  let typing = 0;
  const oninput = () => {
    clearTimeout(typing);
    typing = setTimeout(() => show({ search: search.value }), 150);
  };
  /** @type {HTMLInputElement} */
  const search = h("input", { type: "search", placeholder: "Search", "aria-label": `Search ${of}`, oninput });
  const load = () => get("/rankings", { of, tenant, range: session.range, limit: PAGE_SIZE, ...view });
  return card(`All ${of}`, search, live(signal, load, render, 5000));
}
