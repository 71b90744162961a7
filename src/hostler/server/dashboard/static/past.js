// Draws the history: demand over time, and waits.

import { COUNTS, SECONDS, legend, waitSplit } from "./chart.js";
import { $, h, show, svg } from "./dom.js";
import { RANGES, viewState } from "./view_state.js";
import { scoped } from "./present.js";
import { counted, duration, number } from "./format.js";

const LEVELS = { busy: "Busy", idle: "Idle", starting: "Starting", queued: "Queued", warm: "Warm target" };
const STACKED = ["busy", "idle", "starting"];
const compact = new Intl.NumberFormat("en", { notation: "compact" });

// Returns the column numbers of each unbroken period in which hostler was running.
function stretches(values) {
  const found = [];
  values.forEach((value, column) => {
    if (value === null) return;
    if (found.at(-1)?.at(-1) !== column - 1) found.push([]);
    found.at(-1).push(column);
  });
  return found;
}

export function drawDemand(chart, present, { levels, start, step }) {
  const columns = levels.busy.length, ran = stretches(levels.busy);
  const height = (parts) => (column) => parts.reduce((sum, part) => sum + levels[part][column], 0);
  const lines = [height(STACKED), height(["queued"]), height(["warm"])];
  const most = Math.max(1, ...ran.flat().flatMap((column) => lines.map((line) => line(column))));
  const draw = (x, y) => {
    const trace = (stretch, value) => [
      [x(stretch[0]), y(value(stretch[0]))],
      ...stretch.map((column) => [x(column + 0.5), y(value(column))]),
      [x(stretch.at(-1) + 1), y(value(stretch.at(-1)))],
    ];
    const path = (points) => ran.map((stretch) => `M${points(stretch).join("L")}`).join("");
    const band = (part, n) => {
      const [under, over] = [n, n + 1].map((parts) => height(STACKED.slice(0, parts)));
      return svg(`path.area.${part}`, { d: path((s) => [...trace(s, over), ...trace(s, under).reverse()]) });
    };
    const line = (part) => svg(`path.line.${part}`, { d: path((s) => trace(s, height([part]))) });
    return [STACKED.map(band), line("warm"), line("queued")];
  };
  const pointed = chart.cursor !== null;
  const items = Object.entries(LEVELS).map(([part, name]) => {
    const value = pointed ? levels[part][chart.cursor] : scoped(present)[part];
    return [part, name, value === null ? "–" : number(value)];
  });
  const when = pointed ? chart.moment(start, step) : "now";
  const reading = `${when}: ${items.map(([, name, value]) => `${name} ${value}`).join(", ")}`;
  const label = "Demand and capacity";
  show($("demand"),
    h("div.bar", null, h("h2", null, label), h("span.soft.when", null, when), legend(items)),
    chart.frame({ label, reading, height: 250, start, step, columns, most, ticks: COUNTS, format: compact.format }, draw));
}

export function drawWaits(chart, { waits, levels, start, step }) {
  const columns = waits.columns.length, width = (step * levels.busy.length) / columns;
  const shown = waits.columns[chart.cursor] ?? waits;
  const when = shown === waits ? `last ${RANGES[viewState().range]}` : chart.moment(start, width);
  const percentiles = ["p50", "p90", "p95", "p99"].map((name) => [name, duration(shown[name])]);
  const most = Math.max(1, ...waits.columns.map((column) => column.p95 ?? 0));
  const draw = (x, y) => waits.columns.map((column, n) => column.count > 0 && ["p95", "p50"].map((name) => {
    const top = Math.min(y(column[name]), y(0) - 2);
    return svg(`rect.${name}`, { x: x(n + 0.14), width: x(0.72) - x(0), y: top, height: y(0) - top, rx: 2 });
  }));
  const reading = `${when}: ${percentiles.map((pair) => pair.join(" ")).join(", ")}`;
  const format = (seconds) => duration(seconds).replace(" ", "");
  show($("waits"),
    h("div.bar", null, h("h2", null, "Waits"), h("span.soft", null, `${counted(shown.count, "job")}, ${when}`)),
    h("dl.percentiles", null, percentiles.map(([name, value]) =>
      h("div", null, h("dt", null, ["p50", "p95"].includes(name) && h(`i.swatch.${name}`), name), h("dd", null, value)))),
    chart.frame({ label: "Waits", reading, height: 140, start, step: width, columns, most, ticks: SECONDS, format }, draw),
    waits.count > 0 && [h("h3", null, "The average wait"), waitSplit(waits.parts, (sum) => duration(sum / waits.count))]);
}

export function drawNoCharts(text) {
  for (const id of ["demand", "waits"]) show($(id), h("div.bar", null, h("h2", null, $(id).ariaLabel)), h("p.empty", null, text));
}
