// The frame of the demand and wait charts: axes, and a cursor that follows the pointer or the arrow keys.

import { h, svg } from "./dom.js";
import { dayOf, minuteOf, secondOf } from "./format.js";

const MARGIN = { left: 44, right: 4, top: 10, bottom: 22 };
const MINUTE = 60, HOUR = 3600, DAY = 86400;
const TIME_STEPS = [1, 2, 5, 10, 15, 30].map((n) => n * MINUTE)
  .concat([1, 2, 3, 6, 12].map((n) => n * HOUR), [1, 2, 5, 10].map((n) => n * DAY));
export const COUNTS = [0, 1, 2, 3, 4, 5, 6].flatMap((n) => [1, 2, 3, 5].map((m) => m * 10 ** n));
export const SECONDS = [0.5, 1, 2, 5, 10, 15, 30, ...TIME_STEPS];

export class Chart {
  cursor = null; // the column that is pointed at
  #columns = 0;

  constructor(host, redraw) {
    this.host = host;
    const move = (column) => {
      const within = column === null ? null : Math.min(Math.max(column, 0), this.#columns - 1);
      if (within === this.cursor) return;
      this.cursor = within;
      redraw();
    };
    const point = (event) => {
      const box = event.target.closest(".chart")?.getBoundingClientRect();
      const share = box && (event.clientX - box.left - MARGIN.left) / (box.width - MARGIN.left - MARGIN.right);
      move(box ? Math.floor(share * this.#columns) : null);
    };
    host.addEventListener("pointermove", point);
    host.addEventListener("pointerdown", point);
    host.addEventListener("pointerleave", (event) => event.pointerType === "touch" || move(null));
    host.addEventListener("focusout", () => move(null));
    host.addEventListener("keydown", (event) => {
      const from = this.cursor ?? this.#columns, leap = event.shiftKey ? 10 : 1;
      const to = { ArrowLeft: from - leap, ArrowRight: from + leap, Home: 0, End: Infinity }[event.key];
      if (to === undefined || !event.target.matches(".chart")) return;
      event.preventDefault();
      move(to);
    });
    new ResizeObserver(() => requestAnimationFrame(redraw)).observe(host);
  }

  // Returns the chart's element. `draw(x, y)` returns its marks, where x maps a column and y a value
  // to pixels. `reading` is the text for screen readers.
  frame({ label, reading, height, start, step, columns, most, ticks, format }, draw) {
    this.#columns = columns;
    const style = getComputedStyle(this.host);
    const width = Math.max(200, this.host.clientWidth - 2 * parseFloat(style.paddingLeft));
    const tick = ticks.find((size) => size * 4 >= most) ?? most / 4;
    const top = tick * Math.max(2, Math.ceil(most / tick));
    const floor = height - MARGIN.bottom, plot = width - MARGIN.left - MARGIN.right;
    const x = (column) => +(MARGIN.left + (column * plot) / columns).toFixed(1);
    const y = (value) => +(floor - (value * (floor - MARGIN.top)) / top).toFixed(1);
    const levels = Array.from({ length: Math.round(top / tick) + 1 }, (_, n) => n * tick);
    const picture = svg("svg", { viewBox: `0 0 ${width} ${height}`, height, "aria-hidden": "true" },
      svg("g", null, levels.map((level) => [
        svg("line.grid", { x1: x(0), x2: x(columns), y1: y(level), y2: y(level) }),
        svg("text", { x: MARGIN.left - 8, y: y(level) + 4, "text-anchor": "end" }, level ? format(level) : "0"),
      ])),
      svg("g", null, times(start, step * columns, plot).map(([at, text]) =>
        svg("text", { x: x((at - start) / step), y: height - 4, "text-anchor": "middle" }, text))),
      svg("g", null, draw(x, y)),
      this.cursor !== null && svg("rect.cursor", {
        x: x(this.cursor), width: Math.max(2, plot / columns), y: MARGIN.top, height: floor - MARGIN.top,
      }));
    return h("div.chart", {
      tabindex: 0, role: "slider", "aria-label": label, "aria-valuetext": reading,
      "aria-valuemin": 0, "aria-valuemax": columns - 1, "aria-valuenow": this.cursor ?? columns - 1,
    }, picture);
  }

  moment(start, step) {
    const at = start + this.cursor * step;
    return step < MINUTE ? secondOf(at) : `${dayOf(at)}, ${minuteOf(at)}`;
  }
}

// Returns [time, label] for each tick of the time axis.
function times(start, span, pixels) {
  const step = TIME_STEPS.find((size) => (size * pixels) / span >= 70) ?? TIME_STEPS.at(-1);
  const zone = new Date(start * 1000).getTimezoneOffset() * MINUTE;
  const found = [];
  const end = start + span * (1 - 20 / pixels); // a later label would be cut off
  for (let at = Math.ceil((start - zone) / step) * step + zone; at < end; at += step) {
    found.push([at, (at - zone) % DAY ? minuteOf(at) : dayOf(at)]);
  }
  return found;
}

export const legend = (items) =>
  h("ul.legend", null, items.map(([kind, name, value]) =>
    h("li", null, h(`i.swatch.${kind}`), name, value !== undefined && h("b", null, value))));

// Returns a horizontal bar with the parts side by side, as shares of `whole`.
export const meter = (parts, whole) =>
  h("div.meter", { "aria-hidden": "true" }, parts.map(([kind, size]) =>
    size > 0 && h(`i.${kind}`, { style: `width: ${((100 * size) / whole).toFixed(2)}%` })));

const WAIT_PARTS = { noticing: "Noticing", room: "Held up", booting: "Booting", runner_start: "Runner start" };

// Returns a bar and a legend that show what a wait was spent on. `names` replace the usual ones.
export function waitSplit(seconds, format, names = {}) {
  const known = Object.keys(WAIT_PARTS).filter((part) => typeof seconds[part] === "number");
  const total = known.reduce((sum, part) => sum + seconds[part], 0);
  return [
    meter(known.map((part) => [part, seconds[part]]), total),
    legend(known.map((part) => [part, names[part] ?? WAIT_PARTS[part], format(seconds[part])])),
  ];
}
