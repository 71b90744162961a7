// Draws the cost report: its period, its rows with a search, and the download.

import { download } from "./api.js";
import { meter } from "./chart.js";
import { $, h, show } from "./dom.js";
import { GROUPS, address, choices, pages, viewState } from "./view_state.js";
import { count, machineTime, money, plain, roughMoney } from "./format.js";

const PAGE = 15;
const TONES = { jobs: "busy", leases: "busy", booting: "starting", idle: "idle" };
const PARTS = { Jobs: ["jobs", "leases"], Booting: ["booting"], Idle: ["idle"] };
const DAY = 86400;
const isoDay = (at) => new Date(at * 1000).toISOString().slice(0, 10);

export const reportQuery = ({ costs, from, to, pool }) => ({ by: costs, from, to, pool });

export const sum = (rows, key) => rows.reduce((all, row) => all + row[key], 0);
export const isPriced = (present, report) => present.priced || report?.total.cost > 0;

// Returns each named period as [from, to]. Empty dates are hostler's default, this month.
function periods(now) {
  const today = isoDay(now), lastMonth = isoDay(now - today.slice(8) * DAY);
  return { Today: [today, today], "This month": ["", ""], "Last month": [`${lastMonth.slice(0, 8)}01`, lastMonth] };
}

export function periodName(now) {
  const { from, to } = viewState();
  return Object.entries(periods(now)).find(([, days]) => `${days}` === `${[from, to]}`)?.[0];
}

export function drawCosts(present, report, nothing) {
  const { from, to, costs, search, row: page } = viewState(), priced = isPriced(present, report);
  const period = ([name, [from, to]]) =>
    h("a", { href: address({ from, to, row: 0 }), "aria-current": name === periodName(present.now) && "true" }, name);
  show($("costs-head"), h("h2", null, priced ? "Cost" : "Machine time"),
    choices("Split by", "costs", Object.entries(GROUPS), { row: 0 }));
  show($("periods"), h("nav.choices", { "aria-label": "Period" }, Object.entries(periods(present.now)).map(period)));
  for (const [id, day] of [["from", from || report?.first_day], ["to", to || report?.last_day]]) {
    if (day && $(id) !== document.activeElement) $(id).value = day;
  }
  $("download").disabled = !report?.rows;
  if (!report?.rows) return show($("report"), h("p.empty", null, report ? plain(report.refusal) : nothing));

  const unit = priced ? "cost" : "seconds", amount = priced ? roughMoney : machineTime;
  const words = search.toLowerCase().split(/\s+/);
  const rows = report.rows.filter((row) => words.every((word) => row.name.toLowerCase().includes(word)));
  const first = PAGE * Math.min(page, Math.max(0, Math.ceil(rows.length / PAGE) - 1));
  const largest = report.rows.reduce((most, row) => Math.max(most, row[unit]), 0);
  const line = (name, figures, tone) => h("tr", { "data-key": `${tone} ${name}` },
    h("th", { scope: "row" }, plain(name)),
    h("td.share", null, tone && meter([[tone, figures[unit]]], largest)),
    h("td.count.soft", null, count(figures.jobs)),
    h("td.count.soft", { title: machineTime(figures.seconds) }, count(figures.seconds)),
    priced && h("td.count", null, money(figures.cost, report.decimals)));
  const matching = Object.fromEntries(Object.keys(report.total).map((key) => [key, sum(rows, key)]));
  show($("report"),
    h("dl.percentiles", null, Object.entries(PARTS).map(([name, kinds]) => h("div", null,
      h("dt", null, h(`i.swatch.${TONES[kinds[0]]}`), name),
      h("dd", null, amount(sum(report.rows.filter((row) => kinds.includes(row.kind)), unit)))))),
    rows.length
      ? h("table", null,
        h("thead", null, h("tr", null, h("th", null, GROUPS[costs]), h("td.share"),
          ["Jobs", "Seconds", priced && "Cost"].map((name) => name && h("th.count", null, name)))),
        h("tbody", null, rows.slice(first, first + PAGE).map((row) => line(row.name, row, TONES[row.kind]))),
        h("tfoot", null, rows.length < report.rows.length && line("Matching the search", matching), line("Total", report.total)))
      : h("p.empty", null, report.rows.length ? "Nothing matches the search." : "No machine ran in this period."),
    rows.length > PAGE && pages("row", { first, size: PAGE, total: rows.length }, "Pages of the report"),
    h("p.soft", null, report.notes.join(" "), !priced && [" Give a provider a ", h("code", null, "price"), " to see this as money."]));
}

export function downloadReport(report) {
  const query = reportQuery({ ...viewState(), from: report.first_day, to: report.last_day });
  const name = ["hostler", query.pool, query.by, query.from, query.to].filter(Boolean).join("_");
  return download("dashboard/report", { ...query, format: "csv" }, `${name}.csv`);
}
