// A minimal virtual DOM. Pages build virtual nodes with h(), and patchChildren() applies only the
// differences, so a refresh preserves focus, selection, scroll position and typed text. Strings
// become text nodes and are never parsed as markup.

const SVG_NAMESPACE = "http://www.w3.org/2000/svg";
const virtualNodeByElement = new WeakMap();

/**
 * Creates a virtual node in hyperscript notation, as in h("a.badge", {href}, "text"). Besides HTML
 * attributes, the optional second argument accepts `key`, which identifies the node among its
 * siblings, a `style` object, and event listeners such as `onclick`. Children that are false,
 * nullish or empty strings are omitted.
 */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const attributes = children[0]?.constructor === Object ? { ...children.shift() } : {};
  if (attributes.class) classes.push(attributes.class);
  attributes.class = classes.join(" ") || undefined;
  return new VirtualNode(tag, attributes, children);
}

class VirtualNode {
  constructor(tag, { key, ...attributes }, children) {
    Object.assign(this, { tag, key, attributes, children });
  }
}

/** Updates the child nodes of `parent` to match `children`, reusing DOM nodes with the same tag and key. */
export function patchChildren(parent, ...children) {
  const reusableNodes = new Map();
  for (const node of parent.childNodes) {
    const reuseKey = getReuseKey(virtualNodeByElement.get(node));
    if (reusableNodes.has(reuseKey)) reusableNodes.get(reuseKey).push(node);
    else reusableNodes.set(reuseKey, [node]);
  }
  const desiredChildren = children.flat(Infinity).filter((child) => child != null && child !== false && child !== "");
  const nodes = desiredChildren.map((child) => {
    const node = reusableNodes.get(getReuseKey(child))?.shift() ?? createNode(parent, child);
    return updateNode(node, child);
  });
  for (const unusedNodes of reusableNodes.values()) unusedNodes.forEach((node) => node.remove());
  reorderChildren(parent, nodes);
}

function getReuseKey(child) {
  return child instanceof VirtualNode ? `${child.tag} ${child.key ?? child.attributes.id ?? ""}` : "";
}

function createNode(parent, child) {
  if (!(child instanceof VirtualNode)) return document.createTextNode("");
  return document.createElementNS(child.tag === "svg" ? SVG_NAMESPACE : parent.namespaceURI, child.tag);
}

function updateNode(node, child) {
  if (!(child instanceof VirtualNode)) {
    if (node.data !== String(child)) node.data = child;
    return node;
  }
  const oldAttributes = virtualNodeByElement.get(node)?.attributes ?? {};
  virtualNodeByElement.set(node, child);
  patchChildren(node, child.children);
  for (const name in { ...oldAttributes, ...child.attributes }) {
    if (child.attributes[name] !== oldAttributes[name]) {
      updateAttribute(node, name, child.attributes[name], oldAttributes[name]);
    }
  }
  return node;
}

function updateAttribute(node, name, value, oldValue) {
  if (name === "style") {
    for (const property in { ...oldValue, ...value }) node.style.setProperty(property, value?.[property] ?? "");
  } else if (name.startsWith("on")) {
    node[name] = value;
  } else if (name === "value") {
    if (node.value !== value) node.value = value ?? "";
  } else if (value == null || value === false) {
    node.removeAttribute(name);
  } else {
    node.setAttribute(name, value === true ? "" : value);
  }
}

/**
 * Puts `nodes` in order under `parent`. Moving a node clears its focus and selection, so a node
 * that has either stays in position and its siblings are moved instead.
 */
function reorderChildren(parent, nodes) {
  let next = parent.firstChild;
  for (const node of nodes) {
    if (node === next || (node.parentNode === parent && hasFocusOrSelection(node))) next = node.nextSibling;
    else parent.insertBefore(node, next);
  }
}

function hasFocusOrSelection(node) {
  return node.contains(document.activeElement) || node.contains(getSelection().anchorNode);
}

/** Renders the current page again from the data that is already loaded. */
export function rerenderPage() {
  dispatchEvent(new Event("redraw"));
}
