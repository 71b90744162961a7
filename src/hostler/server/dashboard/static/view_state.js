// The selected range, pool, list and subject. They live in the URL's fragment, so that every view
// is a link and Back works.

import { h } from "./dom.js";

export const RANGES = { "5m": "5 minutes", "1h": "hour", "24h": "24 hours", "7d": "7 days", "30d": "30 days" };
export const COSTS = { pools: "Pool", repos: "Repository", workflows: "Workflow" };
export const LISTS = {
  waiting: "Waiting",
  running: "Running",
  finished: "Finished",
  machines: "Machines",
  removed: "Removed",
};
const DEFAULTS = { range: "1h", pool: "", costs: "pools", list: "waiting", page: "0", why: "" };

export function viewState() {
  const given = new URLSearchParams(location.hash.slice(1));
  const here = Object.fromEntries(Object.entries(DEFAULTS).map(([k, v]) => [k, given.get(k) ?? v]));
  for (const [key, known] of Object.entries({ range: RANGES, costs: COSTS, list: LISTS })) {
    if (!Object.hasOwn(known, here[key])) here[key] = DEFAULTS[key];
  }
  return /^\d{1,9}$/.test(here.page) ? here : { ...here, page: DEFAULTS.page };
}

// Returns the link to the current view with these changes.
export function address(changes) {
  const entries = Object.entries({ ...viewState(), ...changes });
  // A bare "#" would scroll to the top.
  return `#${new URLSearchParams(entries.filter(([k, v]) => k === "range" || `${v}` !== DEFAULTS[k]))}`;
}

export const whyLink = (subject, ...label) => h("a", { href: address({ why: subject }) }, label);

export function choices(label, key, options, also = {}) {
  const chosen = viewState()[key];
  const link = ([value, text]) =>
    h("a", { href: address({ [key]: value, ...also }), "aria-current": value === chosen && "true" }, text);
  return h("nav.choices", { "aria-label": label }, options.map(link));
}
