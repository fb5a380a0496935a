// Building and updating elements. Every string becomes a text node or an attribute, never markup.

/** @typedef {Record<string, string | number | boolean | undefined | ((event: any) => unknown)>} Attributes */

/** @type {WeakMap<Node, Attributes>} */
const handlers = new WeakMap();

/**
 * @template {Element} E
 * @param {E} element
 * @param {Attributes} attributes Those that are functions, such as `onclick`, handle events.
 * @param {Child[]} children
 */
function fill(element, attributes, children) {
  /** @type {Attributes} */
  const own = {};
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") own[name] = value;
    else if (value !== undefined && value !== false) element.setAttribute(name, value === true ? "" : String(value));
  }
  handlers.set(Object.assign(element, own), own);
  element.append(...nodes(children));
  return element;
}

/** @type {(child: Child) => Node[]} */
function nodes(child) {
  if (Array.isArray(child)) return child.flatMap(nodes);
  return child ? [typeof child === "string" ? new Text(child) : child] : [];
}

/** @type {<T extends keyof HTMLElementTagNameMap>(tag: T, attributes?: Attributes, ...children: Child[]) => HTMLElementTagNameMap[T]} */
export const h = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);

/** @type {(tag: string, attributes?: Attributes, ...children: Child[]) => SVGElement} */
export const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

/**
 * Gives `parent` these children. It changes only what differs, so that focus, selection and a click under way survive.
 * @type {(parent: Element, content: Child) => void}
 */
export function patch(parent, content) {
  const [present, wanted] = [[...parent.childNodes], nodes(content)];
  for (const extra of present.slice(wanted.length)) extra.remove();
  wanted.forEach((next, index) => {
    const old = present[index];
    if (!old) parent.append(next);
    else if (old instanceof Element && next instanceof Element && old.tagName === next.tagName) copy(old, next);
    else if (!(old instanceof Text && old.isEqualNode(next))) old.replaceWith(next);
  });
}

/** @type {(old: Element, next: Element) => void} */
function copy(old, next) {
  for (const name of old.getAttributeNames()) if (!next.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of next.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  for (const name of Object.keys(handlers.get(old) ?? {})) Object.assign(old, { [name]: null });
  handlers.set(Object.assign(old, handlers.get(next)), handlers.get(next) ?? {});
  patch(old, [...next.childNodes]);
}
