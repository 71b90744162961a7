// The selected range, pool, list, report and subject. They live in the URL's fragment, so that every
// view is a link and Back works.

import { h } from "./dom.js";
import { count } from "./format.js";

export const RANGES = { "5m": "5 minutes", "1h": "hour", "24h": "24 hours", "7d": "7 days", "30d": "30 days" };
export const GROUPS = { repo: "Repository", workflow: "Workflow", job: "Job", pool: "Pool", team: "Team" };
export const LISTS = {
  waiting: "Waiting",
  running: "Running",
  finished: "Finished",
  machines: "Machines",
  removed: "Removed",
};
const DEFAULTS = {
  range: "1h", pool: "", why: "",
  list: "waiting", filter: "", page: "0",
  costs: "repo", from: "", to: "", search: "", row: "0",
};

export function viewState() {
  const given = new URLSearchParams(location.hash.slice(1));
  const here = Object.fromEntries(Object.entries(DEFAULTS).map(([k, v]) => [k, given.get(k) ?? v]));
  for (const [key, known] of Object.entries({ range: RANGES, costs: GROUPS, list: LISTS })) {
    if (!Object.hasOwn(known, here[key])) here[key] = DEFAULTS[key];
  }
  for (const key of ["page", "row"]) {
    if (!/^\d{1,9}$/.test(here[key])) here[key] = DEFAULTS[key];
  }
  return here;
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

// Returns the links between a table's pages, whose number is kept under `key`.
export function pages(key, { first, size, total }, label) {
  // On the first or last page the link is disabled but not removed, so that it keeps the focus.
  const turn = (text, by, possible) =>
    h("a", { href: address({ [key]: first / size + (possible ? by : 0) }), "aria-disabled": !possible && "true" }, text);
  return h("nav.pages", { "aria-label": label },
    h("span.soft", null, `${count(first + 1)}–${count(Math.min(first + size, total))} of ${count(total)}`),
    total > size && [turn("Previous", -1, first > 0), turn("Next", 1, first + size < total)]);
}
