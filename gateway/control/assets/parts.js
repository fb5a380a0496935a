// The pieces that pages are made of.

import { session } from "./api.js";
import { h } from "./dom.js";
import { whole } from "./format.js";
import { failure, refresh } from "./live.js";

export const PAGE_SIZE = 25;

/** @type {(text: Child, ...path: string[]) => HTMLElement} */
export const link = (text, ...path) => h("a", { href: `#/${path.join("/")}` }, text);

/** @param {string} tenant */
export const tenantLink = (tenant) => link(tenant, "tenants", tenant);

/** @param {{tenant: string, function: string}} of */
export const functionLink = (of) => link(of.function, "functions", of.tenant, of.function);

/** @type {(text: string, tone: string) => HTMLElement} */
export const badge = (text, tone) => h("span", { class: `badge ${tone}` }, text);

/** @param {string} outcome */
export const outcomeBadge = (outcome) => badge(outcome, { ok: "good", paused: "warn" }[outcome] ?? "bad");

/** The top of a page, which also names its tab. @type {(title: string, trail: Child[], ...tools: Child[]) => Child} */
export function heading(title, trail, ...tools) {
  document.title = `${title} · linguine`;
  const crumbs = trail.length > 0 && h("p", { class: "trail" }, ...trail.map((crumb) => [crumb, " / "]));
  const name = h("div", {}, crumbs, h("h1", { tabindex: -1 }, title));
  return h("header", { class: "heading" }, name, h("div", { class: "tools" }, tools));
}

/** @type {(title: string, tools: Child, ...content: Child[]) => HTMLElement} */
export const card = (title, tools, ...content) =>
  h("section", { class: "card", "aria-label": title }, h("header", {}, h("h2", {}, title), tools), content);

/** @type {(...cards: Child[]) => HTMLElement} */
export const columns = (...cards) => h("div", { class: "columns" }, cards);

/** @type {(figures: [name: string, value: string, note: string, tone?: string][]) => HTMLElement} */
export const stats = (figures) =>
  h(
    "dl",
    { class: "stats" },
    figures.map(([name, value, note, tone]) =>
      h(
        "div",
        {},
        h("dt", {}, name),
        h("dd", { class: `value ${tone ?? ""}` }, value),
        h("dd", { class: "faint" }, note),
      ),
    ),
  );

/** @type {(pairs: [string, Child][]) => HTMLElement} */
export const facts = (pairs) =>
  h("dl", { class: "facts" }, ...pairs.map(([name, value]) => h("div", {}, h("dt", {}, name), h("dd", {}, value))));

/** Says that there is nothing here, and what to do about it. @type {(text: string, command?: string) => HTMLElement} */
export const empty = (text, command) =>
  h("div", { class: "empty" }, h("p", {}, text), command && h("code", {}, command));

/** @param {{warnings?: string[]}} reply */
export const warnings = (reply) => reply.warnings?.map((text) => h("p", { class: "notice warn" }, text));

/**
 * A column's `style` may hold `number`, and `wide` if a narrow screen does without it.
 * @template T
 * @param {T[]} rows
 * @param {([title: Child, cell: (row: T) => Child, style?: string] | false)[]} layout
 */
export function table(rows, layout) {
  const shown = layout.filter((column) => column !== false);
  const head = h("tr", {}, ...shown.map(([title, , style]) => h("th", { scope: "col", class: style }, title)));
  const body = rows.map((row) => h("tr", {}, ...shown.map(([, cell, style]) => h("td", { class: style }, cell(row)))));
  return h("div", { class: "scroll" }, h("table", {}, h("thead", {}, head), h("tbody", {}, body)));
}

/** @type {(text: Child, onclick: (() => unknown) | false, style?: string) => HTMLElement} */
export const button = (text, onclick, style) =>
  h("button", { type: "button", class: style, disabled: !onclick, onclick }, text);

/** @type {(offset: number, total: number, go: (offset: number) => void) => Child} */
export function pager(offset, total, go) {
  if (total <= PAGE_SIZE) return null;
  const end = Math.min(total, offset + PAGE_SIZE);
  return h(
    "footer",
    {},
    h("span", { class: "faint" }, `${whole(offset + 1)}–${whole(end)} of ${whole(total)}`),
    button("Previous", offset > 0 && (() => go(offset - PAGE_SIZE))),
    button("Next", end < total && (() => go(end))),
  );
}

/** One of a few options, each of which reloads the page's live parts.
 * @type {(name: string, options: string[], chosen: string, choose: (option: string) => void) => HTMLElement} */
export function choice(name, options, chosen, choose) {
  const radios = options.map((option) => {
    const onchange = () => {
      choose(option);
      refresh();
    };
    return h("label", {}, h("input", { type: "radio", name, checked: option === chosen, onchange }), option);
  });
  return h("div", { class: "choice", role: "radiogroup", "aria-label": name }, radios);
}

export const rangePicker = () =>
  choice("Time range", ["5m", "1h", "24h", "7d", "30d"], session.range, (range) => {
    session.range = range;
  });

/** A button that asks before it acts. @type {(verb: string, question: string, act: () => Promise<unknown>) => Child} */
export const action = (verb, question, act) =>
  button(verb, () => {
    const problem = h("div");
    async function confirm() {
      try {
        await act();
        dialog.close();
        refresh();
      } catch (error) {
        problem.replaceChildren(failure(error));
      }
    }
    const answers = h("footer", {}, [button("Cancel", () => dialog.close()), button(verb, confirm, "primary")]);
    /** @type {HTMLDialogElement} */
    const dialog = h("dialog", { "aria-label": verb, onclose: () => dialog.remove() });
    dialog.append(h("h2", {}, verb), h("p", {}, question), problem, answers);
    document.body.append(dialog);
    dialog.showModal();
  });
