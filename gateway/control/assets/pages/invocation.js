import { get } from "../api.js";
import { key, meter } from "../charts.js";
import { h } from "../dom.js";
import * as format from "../format.js";
import { live } from "../live.js";
import { logEntry } from "../logs.js";
import * as parts from "../parts.js";

const { card, empty, facts, link } = parts;

/** @type {Record<string, string>} */
const EXPLANATIONS = {
  trap: "The function trapped: it panicked, threw, or did something that WebAssembly forbids.",
  "no-response": "The handler returned without finishing a response.",
  "memory-limit": "The call ran out of memory. Use less, or deploy with a higher --memory.",
  "cpu-limit": "The call used all of its CPU time. Do less, or deploy with a higher --cpu.",
  "wall-limit": "The call ran out of time. Wait less, or deploy with a higher --wall.",
  crashed: "The call's noodle died.",
  "client-gone": "The client left before the response had ended.",
};

/** @param {Invocation} call */
function timeline(call) {
  /** @type {[string, string, number][]} */
  const phases = [
    ["c1", "Queued", call.queued_ns],
    ["c0", "Running", call.cpu_ns],
    ["c2", "Waiting", call.waiting_ns],
    ["c3", "Paused", call.paused_ns],
  ];
  const known = format.sum(phases.map(([, , ns]) => ns));
  phases.push(["rest", "Other", Math.max(0, call.wall_ns - known)]);
  const note =
    "Only running is billed as CPU. Other is the platform's own work, and time that the kernel gave elsewhere.";
  return card(
    "Where its time went",
    h("b", {}, format.duration(call.wall_ns)),
    h(
      "div",
      { class: "timeline" },
      meter(
        phases.map(([color, , ns]) => [color, ns]),
        Math.max(known, call.wall_ns),
      ),
    ),
    h("ul", { class: "legend" }, ...phases.map(([color, name, ns]) => key(color, name, format.duration(ns)))),
    h("p", { class: "faint" }, note),
  );
}

/** What the call costs at the prices that held when it arrived. @param {Invocation} call @param {Invoice} invoice */
function price(call, { lines, currency }) {
  /** @type {Record<string, number>} */
  const quantities = {
    billion_cycles: call.cycles / 1e9,
    million_requests: 1e-6,
    memory_gb_seconds: (call.memory_bytes * (call.cpu_ns + call.waiting_ns)) / 1e18,
    gb_out: call.bytes_out / 1e9,
  };
  const terms = lines.findLast((line) => Date.parse(line.since) <= Date.parse(call.time));
  if (!terms?.plan) return "No plan";
  const priced = lines.filter((line) => line.since === terms.since);
  const amount = format.sum(priced.map((line) => Number(line.price) * quantities[line.item]));
  return `${amount.toLocaleString("en", { maximumSignificantDigits: 3 })} ${currency}`;
}

/** @param {Invocation} call @param {Invoice} invoice @param {LogEntry[]} log */
function details(call, invoice, log) {
  const about = facts([
    ["Function", [parts.functionLink(call), ` v${call.version}`]],
    ["Tenant", parts.tenantLink(call.tenant)],
    ["Status", String(call.status || "None was sent")],
    ["Arrived", format.when(call.time)],
    ["Request body", format.bytes(call.bytes_in)],
    ["Parent call", call.parent ? link("Open", "invocations", call.parent) : "None"],
  ]);
  const cost = facts([
    ["Cycles", format.whole(call.cycles)],
    ["In its own code", format.whole(call.guest_cycles)],
    ["In host calls", format.whole(call.host_cycles)],
    ["Peak memory", format.bytes(call.memory_bytes)],
    ["Response body", format.bytes(call.bytes_out)],
    ["Before allowances", price(call, invoice)],
  ]);
  const entries = h("div", { class: "log whole" }, ...log.map((entry) => logEntry(entry)));
  return [
    parts.columns(card("Call", parts.outcomeBadge(call.outcome), about), card("Cost", null, cost)),
    timeline(call),
    card("Log and backtrace", null, log.length > 0 ? entries : empty("It printed nothing, or its log has expired.")),
    EXPLANATIONS[call.outcome] && h("p", { class: "notice bad first" }, EXPLANATIONS[call.outcome]),
  ];
}

/** @param {Visit} visit */
export function invocation({ path: [id], signal }) {
  async function load() {
    /** @type {Page<Invocation>} */
    const found = await get("/invocations", { id });
    const [call] = found.items;
    if (!call)
      return [empty("No call has this id. It may still be running, or its record has expired."), parts.warnings(found)];
    const { tenant } = call;
    const [invoice, logs] = await Promise.all([
      get(`/invoices/${call.time.slice(0, 7)}`, { tenant }),
      // A record outlives its function, and a log does not.
      get(`/functions/${call.function}/logs`, { tenant, invocation: id }).catch(() => ({ items: [] })),
    ]);
    return details(call, invoice, logs.items);
  }
  const title = parts.heading("Invocation", [link("Functions", "functions")], h("code", {}, id));
  return [title, live(signal, load, (content) => content, 0)];
}
