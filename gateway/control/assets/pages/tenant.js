import { activity } from "../activity.js";
import { get, send } from "../api.js";
import { meter } from "../charts.js";
import { h } from "../dom.js";
import * as format from "../format.js";
import { live } from "../live.js";
import { action, card, columns, facts, heading, link, rangePicker } from "../parts.js";
import { quarantines } from "../quarantines.js";
import { ranking } from "../ranking.js";

/** @param {Tenant} tenant @param {Invoice} invoice */
function spend({ name, plan, cap }, { total, due, currency }) {
  const share = Number(cap) > 0 ? Number(total) / Number(cap) : 1;
  const standing =
    share < 1 ? `${format.percent(share)} of the cap is spent.` : "The cap is reached: calls are refused.";
  const command = `linguine tenant set ${name} ${plan ? "" : "--plan PLAN "}--cap AMOUNT`;
  return card(
    "Spend this month",
    link("Invoice", "billing", name),
    h("p", { class: "figure" }, `${due} ${currency}`, cap !== null && h("span", { class: "faint" }, ` of ${cap}`)),
    cap !== null && meter([[share < 0.8 ? "c0" : "e0", Math.min(1, share)]], 1),
    h("p", { class: "faint" }, plan ? `On the plan ${plan}. ` : "Metered, with no plan. ", cap !== null && standing),
    cap === null && h("p", { class: "faint" }, "The operator sets a cap with ", h("code", {}, command)),
  );
}

/** @param {Tenant} tenant */
function quotas({ limits, functions, stored_bytes }) {
  return card(
    "Quotas",
    null,
    facts([
      ["Functions", `${format.whole(functions)} of ${format.whole(Number(limits.functions))}`],
      ["Storage", `${format.bytes(stored_bytes)} of ${limits.storage}`],
      ["Calls in flight", format.whole(Number(limits.concurrency))],
      ["Rate", limits.rate === null ? "No limit" : `${limits.rate}/s`],
      ["Memory", String(limits.total_memory ?? "¼ of the budget")],
      ["CPU weight", String(limits.weight)],
      ["A call, by default", `${limits.cpu} CPU, ${limits.memory}`],
      ["A call, at most", `${limits.max_cpu} CPU, ${limits.max_memory}`],
    ]),
  );
}

/** @param {Visit} visit */
export function tenant(visit) {
  const { me, path, signal } = visit;
  const [name] = path;
  const describe = () => get(`/tenants/${name}`);
  /** @param {Tenant} tenant */
  function switcher({ suspended }) {
    const flip = () => send("PATCH", `/tenants/${name}`, {}, { suspended: !suspended });
    return suspended
      ? action("Resume", `The functions of ${name} will take calls again.`, flip)
      : action("Suspend", `Every call to ${name} will be refused with 503, until you resume it.`, flip);
  }
  /** @param {[Tenant, Invoice]} account */
  const standing = ([tenant, invoice]) => [
    tenant.suspended && h("p", { class: "notice warn" }, `${name} is suspended: its calls are refused.`),
    columns(spend(tenant, invoice), quotas(tenant)),
  ];
  const account = () => Promise.all([describe(), get(`/invoices/${format.thisMonth()}`, { tenant: name })]);
  return [
    heading(
      name,
      me.tenant ? [] : [link("Tenants", "tenants")],
      rangePicker(),
      !me.tenant && live(signal, describe, switcher),
    ),
    quarantines(visit, name),
    live(signal, account, standing, 10_000),
    ranking(visit, "functions", name),
    activity(signal, name),
  ];
}
