// Builds and updates the page from nodes, never from HTML, so outside text cannot become markup.

export const $ = (id) => document.getElementById(id);

// Creates an element: h("a.big", {href}, ...children). Whatever is null or false is left out.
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
  if (name === "style") node.style.cssText = value; // the Content-Security-Policy forbids the attribute
  else node.setAttribute(name, value);
}

// Updates `parent` to hold these children. Existing nodes are reused, which preserves the focus, the
// selection and a click in progress. `data-key` identifies rows that may move.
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
    return old ? patch(old, node) : node;
  });
  for (const node of [...spare.values()].flat()) node.remove();
  nodes.forEach((node, index) => {
    if (parent.childNodes[index] !== node) parent.insertBefore(node, parent.childNodes[index] ?? null);
  });
}

function patch(old, node) {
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
