import { get, send } from "./api.js";
import { h } from "./dom.js";
import { duration, printable } from "./format.js";
import { live } from "./live.js";
import { action, functionLink } from "./parts.js";

/** A notice for each quarantined version. @param {Visit} visit @param {string} [tenant] @param {string} [name] */
export function quarantines({ me, signal }, tenant, name) {
  /** @param {Quarantine} it */
  function notice(it) {
    const lift = () => send("DELETE", `/functions/${it.function}/quarantine`, { tenant: it.tenant });
    const state = ` v${it.version} of ${it.tenant} is quarantined for another ${duration(it.remaining_ms * 1e6)}: `;
    return h(
      "div",
      { class: "notice bad" },
      h("span", {}, functionLink(it), state, printable(it.reason)),
      !me.tenant && action("Lift quarantine", `${it.function} will take calls again, and may crash again.`, lift),
    );
  }
  /** @param {Page<Quarantine>} page */
  const render = ({ items }) =>
    items
      .filter((it) => !name || it.function === name)
      .slice(0, 10)
      .map(notice);
  return live(signal, () => get("/quarantines", { tenant }), render);
}
