// Draws the present: problems, the headline figures and the pools.

import { meter } from "./chart.js";
import { isPriced, periodName, sum } from "./costs.js";
import { $, h, show } from "./dom.js";
import { poolButtons } from "./operations.js";
import { RANGES, address, choices, viewState, whyLink } from "./view_state.js";
import { counted, duration, machineTime, number, percent, plain, prose, roughMoney } from "./format.js";

export function drawProblems({ problems, more_problems, now }) {
  const row = ({ summary, advice, subject, since, fault }) =>
    h(`li.problem.${fault ? "fault" : "notice"}`, { "data-key": subject },
      h("span.tag", null, fault ? "Problem" : "Limit"),
      h("div", null, h("p", null, prose(summary)), advice && h("p.soft", null, prose(advice))),
      h("span.soft", null, since !== null && `for ${duration(Math.round(now - since))}`),
      subject && whyLink(subject, "Details"));
  show($("problems"), problems.length
    ? h("ul", null, problems.map(row), more_problems && h("li.soft", null, "There are more: run ", h("code", null, "hostler status")))
    : h("p.sound", null, "No problems."));
}

export function drawScope(present) {
  const { pool } = viewState();
  show($("scope"),
    h("h2", null, !pool ? "All pools" : scoped(present) ? `Pool ${pool}` : `No such pool: ${plain(pool)}`),
    pool && h("a", { href: address({ pool: "", page: 0 }) }, "Show all"),
    choices("Range of time", "range", Object.keys(RANGES).map((name) => [name, name])));
}

// Returns the figures of the chosen pool or of them all, and nothing if there is no such pool.
export const scoped = ({ pools, total }) => (viewState().pool ? pools.find((p) => p.name === viewState().pool) : total);

export function drawFigures(present, past, report) {
  const level = scoped(present), last = `last ${RANGES[viewState().range]}`;
  const figure = (kind, name, value, note) =>
    h("div.card", null, h("dt", null, kind && h(`i.swatch.${kind}`), name), h("dd.big", null, value), h("dd.soft", null, note));
  const priced = isPriced(present, report), unit = priced ? "cost" : "seconds", spent = report?.total[unit];
  const period = periodName(present.now)?.toLowerCase() ?? "in the report's period";
  const idle = spent ? `${percent(sum(report.rows.filter((row) => row.kind === "idle"), unit), spent)} idle, ` : "";
  show($("figures"), h("dl", null,
    figure("queued", "Queued", number(level.queued), `${number(level.starting)} starting`),
    figure("busy", "Busy slots", number(level.busy), `${number(level.machines)} of ${counted(level.max_machines, "machine")}`),
    figure("idle", "Idle slots", number(level.idle), `warm target ${number(level.warm)}`),
    figure("", "Wait, p95", duration(past?.waits.p95 ?? null), past?.waits.count ? `median ${duration(past.waits.p50)}` : last),
    figure("", priced ? "Cost" : "Machine time", report ? (priced ? roughMoney(spent) : machineTime(spent)) : "–", idle + period)));
}

const NUMBERS = { queued: "Queued", busy: "Busy slots", idle: "Idle slots", starting: "Starting", warm: "Warm target" };

function shapesOf({ shapes }) {
  const named = shapes.slice(0, 3).map(([shape, machines]) => `${number(machines)} × ${plain(shape)}`);
  return [...named, ...(shapes.length > 3 ? [counted(shapes.length - 3, "more shape")] : [])];
}

export function drawPools(present) {
  const chosen = viewState().pool;
  const row = (pool) => {
    const slots = Math.max(pool.max_machines, pool.machines) * pool.slots;
    const other = pool.machines * pool.slots - pool.busy - pool.idle - pool.starting;
    const href = address({ pool: pool.name === chosen ? "" : pool.name, page: 0 });
    return h(pool.name === chosen ? "tr.chosen" : "tr", { "data-key": pool.name },
      h("th", { scope: "row" },
        h("a", { href, title: "Show this pool alone", "aria-current": pool.name === chosen && "true" }, pool.name),
        (pool.mode !== "active" || pool.held_up) && h("span.tag.notice", null, pool.mode === "active" ? pool.held_up : pool.mode),
        h("small", null, [pool.labels.join(", ") || "leases", pool.providers.join(", ")].filter(Boolean).join(" · ")),
        shapesOf(pool).map((line) => h("small.shape", null, line))),
      h("td.fill", null,
        meter([["busy", pool.busy], ["idle", pool.idle], ["starting", pool.starting], ["other", other]], slots),
        h("span.soft", null, `${number(pool.machines)} of ${number(pool.max_machines)}`)),
      Object.entries(NUMBERS).map(([key, name]) =>
        h(pool[key] ? "td.count" : "td.count.soft", { "data-name": name, title: key === "warm" && pool.warm_reason }, number(pool[key]))),
      h("td.act", null, poolButtons(present, pool.name)),
      h("td.ask", null, h("a", { href: address({ why: pool.name }), "aria-label": `Details of pool ${pool.name}` }, "Details")));
  };
  show($("pools"), h("table", null,
    h("thead", null, h("tr", null,
      h("th", null, "Pool"), h("th", null, "Machines"),
      Object.values(NUMBERS).map((name) => h("th.count", null, name)), h("td"), h("td"))),
    h("tbody", null, present.pools.map(row))));
}
