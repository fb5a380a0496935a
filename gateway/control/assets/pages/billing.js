import { get, send } from "../api.js";
import { h } from "../dom.js";
import * as format from "../format.js";
import { failure, live, refresh } from "../live.js";
import * as parts from "../parts.js";

const { button, card, empty, link, PAGE_SIZE, table } = parts;

/** @type {Record<string, string>} */
const ITEMS = {
  billion_cycles: "Billions of cycles",
  million_requests: "Millions of requests",
  memory_gb_seconds: "GB-seconds of memory",
  gb_out: "GB sent",
};

/** The start of the month that is `later` months after `month`. @param {string} month @param {number} later */
function startOf(month, later) {
  const start = new Date(`${month}-01T00:00Z`);
  start.setUTCMonth(start.getUTCMonth() + later);
  return start.toISOString();
}

/** @param {string} decimal */
const rounded = (decimal) =>
  h("span", { title: decimal }, Number(decimal).toLocaleString("en", { maximumFractionDigits: 6 }));

/** @param {Invoice} invoice */
function oneInvoice(invoice) {
  const { lines, due, currency, tenant } = invoice;
  if (lines.length === 0) return empty("Nothing was used in this month.");
  const command = `linguine tenant set ${tenant} --plan PLAN`;
  return [
    table(lines, [
      ["Item", (line) => ITEMS[line.item] ?? line.item, "name"],
      ["Plan", (line) => line.plan ?? "–", "wide"],
      ["Quantity", (line) => rounded(line.quantity), "number"],
      ["Free", (line) => rounded(line.free), "number wide"],
      ["Price", (line) => line.price, "number wide"],
      ["Amount", (line) => rounded(line.amount), "number"],
    ]),
    h("footer", {}, h("span", { class: "faint" }, "Due"), h("span", { class: "figure" }, `${due} ${currency}`)),
    lines.every((line) => !line.plan) && empty("Without a plan, usage is free. The operator gives one with:", command),
    parts.warnings(invoice),
  ];
}

/** Every tenant that used anything, busiest first. Only a page of them is priced at a time.
 * @param {AbortSignal} signal @param {() => Promise<Page<UsageRow>>} usage @param {() => string} month */
function allInvoices(signal, usage, month) {
  let offset = 0;
  async function load() {
    /** @type {Map<string, UsageRow[]>} */
    const byTenant = Map.groupBy((await usage()).items, (row) => row.tenant);
    const all = [...byTenant].map(([tenant, rows]) => ({
      tenant,
      calls: format.sum(rows.map((row) => row.invocations)),
      cycles: format.sum(rows.map((row) => row.cycles)),
    }));
    if (offset >= all.length) offset = 0;
    const page = all.sort((a, b) => b.cycles - a.cycles).slice(offset, offset + PAGE_SIZE);
    /** @type {Invoice[]} */
    const invoices = await Promise.all(page.map(({ tenant }) => get(`/invoices/${month()}`, { tenant })));
    if (all.length === 0) return empty("Nothing was used in this month.");
    const rows = page.map((row, at) => ({ ...row, ...invoices[at] }));
    const list = table(rows, [
      ["Tenant", (row) => link(row.tenant, "billing", `${row.tenant}?month=${month()}`), "name"],
      ["Plan", (row) => row.lines.at(-1)?.plan ?? "–", "wide"],
      ["Calls", (row) => format.whole(row.calls), "number"],
      ["Cycles", (row) => format.count(row.cycles), "number wide"],
      ["Due", (row) => h("b", {}, `${row.due} ${row.currency}`), "number"],
    ]);
    const go = (/** @type {number} */ to) => {
      offset = to;
      refresh();
    };
    return [list, parts.pager(offset, all.length, go)];
  }
  return live(signal, load, (content) => content, 0);
}

/** @param {AbortSignal} signal @param {() => Promise<Page<UsageRow>>} usage @param {boolean} showsTenant */
function usageTable(signal, usage, showsTenant) {
  let offset = 0;
  /** @type {(page: Page<UsageRow>, redraw: () => void) => Child} */
  function render(page, redraw) {
    const rows = page.items.sort((a, b) => b.cycles - a.cycles);
    if (rows.length === 0) return empty("No calls in this month. Each is counted within two seconds of its end.");
    if (offset >= rows.length) offset = 0;
    const owner = (/** @type {UsageRow} */ row) => showsTenant && h("span", { class: "owner" }, row.tenant);
    const list = table(rows.slice(offset, offset + PAGE_SIZE), [
      ["Function", (row) => [parts.functionLink(row), owner(row)], "name"],
      ["Calls", (row) => format.whole(row.invocations), "number"],
      ["Errors", (row) => format.whole(row.errors), "number wide"],
      ["Cycles", (row) => format.count(row.cycles), "number"],
      ["CPU", (row) => format.duration(row.cpu_ns), "number wide"],
      ["GB-seconds", (row) => format.count(Number(row.memory_gb_seconds)), "number wide"],
      ["Sent", (row) => format.bytes(row.bytes_out), "number wide"],
    ]);
    const go = (/** @type {number} */ to) => {
      offset = to;
      redraw();
    };
    return [list, parts.pager(offset, rows.length, go), parts.warnings(page)];
  }
  return live(signal, usage, render, 0);
}

/** @param {Visit} visit */
export function billing({ me, path, query, signal }) {
  const tenant = path[0] ?? me.tenant;
  const months = Array.from({ length: 24 }, (_, ago) => startOf(format.thisMonth(), -ago).slice(0, 7));
  const options = months.map((month) => h("option", { selected: month === query.get("month") }, month));
  const picker = h("select", { "aria-label": "Month, in UTC", onchange: refresh }, options);
  const span = () => ({ tenant, since: startOf(picker.value, 0), until: startOf(picker.value, 1) });
  const usage = () => get("/usage", span());
  const problem = h("div", { class: "stack" });
  async function download() {
    const href = URL.createObjectURL(await (await send("GET", "/usage.csv", span())).blob());
    h("a", { href, download: `usage-${picker.value}.csv` }).click();
    URL.revokeObjectURL(href);
  }
  const save = button("Download CSV", () => download().catch((error) => problem.replaceChildren(failure(error))));
  const invoices = tenant
    ? card(
        "Invoice",
        null,
        live(signal, () => get(`/invoices/${picker.value}`, { tenant }), oneInvoice, 0),
      )
    : card(
        "Invoices",
        null,
        allInvoices(signal, usage, () => picker.value),
      );
  return [
    parts.heading(path[0] ?? "Billing", path[0] ? [link("Billing", "billing")] : [], picker),
    invoices,
    card("Usage", save, problem, usageTable(signal, usage, !tenant)),
  ];
}
