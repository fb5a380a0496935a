// The servers that share the store.

import { get } from "./api.js";
import { h } from "./dom.js";
import { when } from "./format.js";
import { live } from "./live.js";
import { badge, card, table } from "./parts.js";

/** @param {Visit} visit */
export function nodes({ signal }) {
  /** The first is the node that answered. @param {Page<Server>} page */
  const render = ({ items }) =>
    table(items, [
      ["Host", (node) => [node.host, node === items[0] && h("span", { class: "owner" }, "this one")], "name"],
      ["State", (node) => (node.live ? badge("live", "good") : badge("silent", "bad"))],
      ["Address", (node) => node.address],
      ["Id", (node) => h("code", {}, node.id), "wide"],
      ["Release", (node) => node.release, "wide"],
      ["Started", (node) => when(node.started), "wide"],
    ]);
  const load = () => get("/nodes");
  return card("Nodes", null, live(signal, load, render, 5000));
}
