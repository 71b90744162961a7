// Builds and updates the page from nodes and text alone, so no outside text is ever markup.

export const $ = (id) => document.getElementById(id);

// h("a.big", {href}, ...children). Children and attributes that are null or false are left out.
export const h = (...parts) => make((tag) => document.createElement(tag), ...parts);
export const svg = (...parts) =>
  make((tag) => document.createElementNS("http://www.w3.org/2000/svg", tag), ...parts);

function make(create, selector, attributes, ...children) {
  const [tag, ...classes] = selector.split(".");
  const node = create(tag);
  node.classList.add(...classes);
  for (const [name, value] of Object.entries(attributes ?? {})) {
    if (present(value)) assign(node, name, value);
  }
  node.append(...children.flat(Infinity).filter(present));
  return node;
}

const present = (value) => value !== null && value !== undefined && value !== false;

function assign(node, name, value) {
  if (name === "style") node.style.cssText = value; // the policy forbids the attribute
  else node.setAttribute(name, value);
}

// Makes `parent` hold these children, and keeps the nodes that it has: with them stay the focus,
// the selection and a click that is under way. `data-key` tells apart rows that may move.
export function show(parent, ...children) {
  const wanted = document.createDocumentFragment();
  wanted.append(...children.flat(Infinity).filter(present));
  update(parent, [...wanted.childNodes]);
}

const identity = (node) => `${node.nodeName} ${node.dataset?.key ?? ""}`;

function update(parent, wanted) {
  const spare = new Map();
  for (const node of parent.childNodes) {
    spare.set(identity(node), [...(spare.get(identity(node)) ?? []), node]);
  }
  const nodes = wanted.map((node) => {
    const old = spare.get(identity(node))?.shift();
    return old ? become(old, node) : node;
  });
  for (const node of [...spare.values()].flat()) node.remove();
  nodes.forEach((node, place) => {
    if (parent.childNodes[place] !== node) parent.insertBefore(node, parent.childNodes[place] ?? null);
  });
}

function become(old, node) {
  if (old.nodeType === Node.TEXT_NODE) {
    if (old.data !== node.data) old.data = node.data;
    return old;
  }
  for (const name of old.getAttributeNames()) {
    if (!node.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of node.attributes) {
    if (old.getAttribute(name) !== value) assign(old, name, value);
  }
  update(old, [...node.childNodes]);
  return old;
}
