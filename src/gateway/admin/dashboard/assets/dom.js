// Builds elements and brings the page in line with them. Strings only ever become text nodes.

/** @typedef {Node | string | false | null | undefined} Child */
/** @typedef {Record<string, string | number>} Attributes */

/** @param {string} id */
export function byId(id) {
  const element = document.getElementById(id);
  if (!element) throw new Error(`the page has no #${id}`);
  return element;
}

/** @param {string} id */
export const inputById = (id) => /** @type {HTMLInputElement} */ (byId(id));

/** @param {Child[]} children */
function nodes(children) {
  return children.flatMap((child) => {
    if (!child) return [];
    return typeof child === "string" ? document.createTextNode(child) : child;
  });
}

/**
 * @template {Element} E
 * @param {E} element
 * @param {string | Attributes} attributes A string is the class.
 * @param {Child[]} children
 */
function fill(element, attributes, children) {
  const named = typeof attributes === "string" ? { class: attributes } : attributes;
  for (const [name, value] of Object.entries(named)) element.setAttribute(name, String(value));
  element.append(...nodes(children));
  return element;
}

/** @type {(tag: string, attributes: string | Attributes, ...children: Child[]) => HTMLElement} */
export const h = (tag, attributes, ...children) =>
  fill(document.createElement(tag), attributes, children);

/** @type {(tag: string, attributes: string | Attributes, ...children: Child[]) => SVGElement} */
export const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

/** @param {string} label @param {Attributes} attributes @param {() => void} action */
export function button(label, attributes, action) {
  const element = h("button", { type: "button", ...attributes }, label);
  element.onclick = action;
  return element;
}

/**
 * Makes these the children of `parent`, keeping the nodes that are there already, so that a poll
 * disturbs no focus, selection or click. `data-key` says which item of a list a node is.
 *
 * @param {HTMLElement} parent
 * @param {...Child} children
 */
export function show(parent, ...children) {
  const focused = document.activeElement;
  mergeChildren(parent, nodes(children));
  // If its row has gone, the keyboard carries on from the list and not from the top of the page.
  if (focused && !focused.isConnected) parent.focus({ preventScroll: true });
}

/** @param {Iterable<Node>} siblings */
function byIdentity(siblings) {
  /** @type {Map<string, number>} */
  const seen = new Map();
  return new Map(
    Array.from(siblings, (node) => {
      const key = node instanceof Element ? node.getAttribute("data-key") : null;
      const kind = `${node.nodeName} ${key}`;
      seen.set(kind, (seen.get(kind) ?? 0) + 1);
      return [`${kind} ${seen.get(kind)}`, node];
    }),
  );
}

/** @param {Element} parent @param {Node[]} fresh */
function mergeChildren(parent, fresh) {
  const old = byIdentity(parent.childNodes);
  const wanted = Array.from(byIdentity(fresh), ([identity, node]) => {
    const kept = old.get(identity);
    old.delete(identity);
    return kept ? merge(kept, node) : node;
  });
  for (const node of old.values()) parent.removeChild(node);
  /** @type {Node | null} */
  let next = parent.firstChild;
  for (const node of wanted) {
    // Moving a node takes its focus away, so the others move around that one.
    if (node === next || node.contains(document.activeElement)) next = node.nextSibling;
    else parent.insertBefore(node, next);
  }
}

/** @param {Node} kept @param {Node} fresh */
function merge(kept, fresh) {
  if (kept instanceof Element && fresh instanceof Element) {
    for (const name of kept.getAttributeNames()) {
      if (!fresh.hasAttribute(name)) kept.removeAttribute(name);
    }
    for (const { name, value } of fresh.attributes) {
      // The content security policy forbids setting `style` as an attribute.
      if (name === "style" && kept instanceof HTMLElement) kept.style.cssText = value;
      else if (kept.getAttribute(name) !== value) kept.setAttribute(name, value);
    }
    if (kept instanceof HTMLElement && fresh instanceof HTMLElement) kept.onclick = fresh.onclick;
    mergeChildren(kept, [...fresh.childNodes]);
  } else if (kept.nodeValue !== fresh.nodeValue) {
    kept.nodeValue = fresh.nodeValue;
  }
  return kept;
}
