import { session } from "../api.js";
import { h } from "../dom.js";
import { failure } from "../live.js";

/** @param {() => void} enter @param {string} [problem] */
export function signIn(enter, problem) {
  document.title = "Sign in · linguine";
  const token = h("input", {
    id: "token",
    type: "password",
    required: true,
    autocomplete: "off",
    placeholder: "lgn_…",
  });
  /** @param {Event} event */
  function onsubmit(event) {
    event.preventDefault();
    // Whatever a copy and paste brought along cannot be sent in a header, and is no part of a token.
    session.token = token.value.replace(/\W/g, "") || "none";
    enter();
  }
  const hint = ["Or run ", h("code", {}, "linguine dashboard"), " for a link that signs you in."];
  const form = h(
    "form",
    { class: "card", onsubmit },
    h("h1", { class: "brand" }, h("img", { src: "assets/logo.svg", alt: "" }), "linguine"),
    h("label", { for: "token" }, "The operator's token, or a tenant's"),
    token,
    problem && failure(problem),
    h("button", { class: "primary" }, "Sign in"),
    h("p", { class: "faint" }, hint),
  );
  document.body.replaceChildren(h("main", { class: "sign-in" }, form));
  token.focus();
}
