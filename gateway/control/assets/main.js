// The dashboard's frame: signing in, the navigation, and which page an address means.

import { get, redeem, session } from "./api.js";
import { h } from "./dom.js";
import { billing } from "./pages/billing.js";
import { oneFunction } from "./pages/function.js";
import { invocation } from "./pages/invocation.js";
import { functions, overview, tenants } from "./pages/overview.js";
import { signIn } from "./pages/sign-in.js";
import { tenant } from "./pages/tenant.js";
import { button, empty, heading } from "./parts.js";

/** Each section's pages, by how many parts of the address follow its name.
 * @type {Map<string, (((visit: Visit) => Child) | null)[]>} */
const SECTIONS = new Map([
  ["overview", [overview]],
  ["functions", [functions, null, oneFunction]],
  ["tenants", [tenants, tenant]],
  ["invocations", [null, invocation]],
  ["billing", [billing, billing]],
]);

const notFound = () => [heading("Not found", []), empty("There is no such page. Choose one from the bar above.")];

/** @type {Identity | undefined} */
let me;
let visit = new AbortController();

function switchTheme() {
  const root = document.documentElement;
  const isDark = root.dataset.theme
    ? root.dataset.theme === "dark"
    : matchMedia("(prefers-color-scheme: dark)").matches;
  root.dataset.theme = isDark ? "light" : "dark";
  localStorage.setItem("theme", root.dataset.theme);
}

/** @param {string} [problem] */
function signOut(problem) {
  visit.abort();
  [me, session.token] = [undefined, null];
  signIn(show, problem);
}

/** @param {Identity} me @param {string} current */
function bar(me, current) {
  const places = [
    ["Overview", "overview"],
    ["Functions", "functions"],
    me.tenant ? ["Tenant", `tenants/${me.tenant}`] : ["Tenants", "tenants"],
    ["Billing", "billing"],
  ];
  const links = places.map(([name, path]) =>
    h("a", { href: `#/${path}`, "aria-current": path.split("/")[0] === current && "page" }, name),
  );
  const id = h("input", {
    type: "search",
    placeholder: "Invocation id",
    "aria-label": "Go to an invocation by its id",
  });
  /** @param {Event} event */
  const onsubmit = (event) => {
    event.preventDefault();
    if (id.value.trim()) location.hash = `/invocations/${id.value.trim()}`;
  };
  return h(
    "header",
    { class: "bar" },
    h("a", { class: "brand", href: "#/overview" }, h("img", { src: "assets/logo.svg", alt: "" }), "linguine"),
    h("nav", {}, links),
    h("form", { onsubmit }, id),
    h("span", { class: "who faint" }, me.tenant ?? "Operator"),
    button("Theme", switchTheme, "quiet"),
    button("Sign out", () => signOut(), "quiet"),
  );
}

async function show() {
  visit.abort();
  visit = new AbortController();
  const { signal } = visit;
  try {
    const code = new URLSearchParams(location.hash.slice(1)).get("code");
    if (code) {
      history.replaceState(null, "", "#/overview");
      me = undefined;
      await redeem(code);
    }
    if (!session.token) return signOut();
    me ??= await get("/whoami");
  } catch (error) {
    return signIn(show, /** @type {Error} */ (error).message);
  }
  if (signal.aborted || !me) return;
  const [address, query] = location.hash.slice(1).split("?");
  const [section = "overview", ...path] = address.split("/").filter(Boolean);
  // The parts go into the API's addresses, so they may only be names and ids.
  const page = (path.every((part) => /^[\w-]+$/.test(part)) && SECTIONS.get(section)?.[path.length]) || notFound;
  const content = page({ me, path, query: new URLSearchParams(query), signal });
  document.body.replaceChildren(bar(me, section), h("main", {}, content));
  document.querySelector("h1")?.focus();
  scrollTo(0, 0);
}

document.documentElement.dataset.theme = localStorage.getItem("theme") ?? "";
addEventListener("hashchange", show);
addEventListener("refused", (event) => signOut(/** @type {CustomEvent} */ (event).detail));
show();
