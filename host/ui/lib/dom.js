// Builds elements, and brings the page up to date with them. A string only ever becomes a text node.

const SVG_TAGS = new Set(["svg", "path"]);
const HANDLERS = /** @type {const} */ ([
  "onclick",
  "oninput",
  "onsubmit",
  "onfocus",
  "onpointerdown",
  "onpointermove",
  "onpointerup",
  "onpointerleave",
]);

/**
 * @param {string} selector A tag, and then classes, as in `div.card.wide`.
 * @param {Record<string, string | number | boolean | undefined | ((event: any) => unknown)>} attributes
 * @param {Child[]} children
 */
export function h(selector, attributes = {}, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = SVG_TAGS.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") Object.assign(element, { [name]: value });
    // The page's policy forbids the attribute.
    else if (name === "style") element.style.cssText = String(value);
    else if (value !== undefined && value !== false) element.setAttribute(name, String(value));
  }
  element.classList.add(...classes.filter(Boolean));
  for (const child of nodes(children)) element.append(child);
  return element;
}

/** @returns {Node[]} */
function nodes(/** @type {Child} */ child) {
  if (Array.isArray(child)) return child.flatMap(nodes);
  if (child === null || child === undefined || child === false || child === "") return [];
  return [child instanceof Node ? child : document.createTextNode(String(child))];
}

/** Changes only what differs, so that focus, selections and scrolling outlast a refresh. */
export function patch(/** @type {Element} */ parent, /** @type {Child} */ content) {
  const wanted = nodes(content);
  const keyOf = (/** @type {Node} */ node) =>
    (node instanceof Element && node.getAttribute("data-key")) || "";
  const keys = new Set(wanted.map(keyOf));
  for (const old of [...parent.childNodes]) if (keyOf(old) && !keys.has(keyOf(old))) old.remove();
  let old = parent.firstChild;
  for (const node of wanted) {
    if (old?.nodeName === node.nodeName && keyOf(old) === keyOf(node)) {
      update(old, node);
      old = old.nextSibling;
    } else {
      parent.insertBefore(node, old);
    }
  }
  while (old) {
    const next = old.nextSibling;
    old.remove();
    old = next;
  }
}

function update(/** @type {Node} */ oldNode, /** @type {Node} */ newNode) {
  if (!(oldNode instanceof Element)) {
    if (oldNode.nodeValue !== newNode.nodeValue) oldNode.nodeValue = newNode.nodeValue;
    return;
  }
  const [old, fresh] = /** @type {HTMLElement[]} */ ([oldNode, newNode]);
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    // Whether a `details` is open is the reader's choice.
    if (name === "open" || value === old.getAttribute(name)) continue;
    if (name === "style") old.style.cssText = fresh.style.cssText;
    else if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  for (const name of HANDLERS) Object.assign(old, { [name]: fresh[name] });
  patch(old, [...fresh.childNodes]);
}

/** Has the page drawn again, after a change to what it shows. */
export function redraw() {
  dispatchEvent(new Event("redraw"));
}

/** Has the page ask the cluster again, at once. */
export function refresh() {
  dispatchEvent(new Event("refresh"));
}

export function navigate(/** @type {string} */ path) {
  history.pushState(null, "", path);
  dispatchEvent(new Event("popstate"));
}
