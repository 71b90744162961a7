"use strict";

const NAMES = {
  wait_cost: "wait_cost",
  fixed: "Fixed min_idle",
  scheduled: "Scheduled",
  gitlab: "GitLab-style",
};
const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const [reactive] = data.points;

const number = (value) =>
  value.toLocaleString("en", { maximumFractionDigits: value >= 100 ? 0 : value >= 1 ? 1 : 2 });
const seconds = (value) => `${number(value)} s`;
const name = (point) => (point === reactive ? "No spares" : NAMES[point.policy]);

function bill(point) {
  const more = 100 * (point.machine_hours / reactive.machine_hours - 1) || 0;
  return `${more < 0 ? "−" : "+"}${number(Math.abs(more))}%`;
}

function add(parent, tag, text = "", attributes = {}) {
  const element = document.createElementNS(parent.namespaceURI, tag);
  element.textContent = text;
  for (const [key, value] of Object.entries(attributes)) element.setAttribute(key, value);
  return parent.appendChild(element);
}

function ticks(low, high, count) {
  const rough = (high - low || 1) / count;
  const unit = 10 ** Math.floor(Math.log10(rough));
  const step = unit * [1, 2, 5, 10].find((factor) => unit * factor >= rough);
  const first = Math.floor(low / step);
  const length = Math.max(2, Math.ceil(high / step) - first + 1);
  return Array.from({ length }, (_, index) => (first + index) * step);
}

const scale = (marks, from, to) => (value) =>
  from + ((value - marks[0]) / (marks.at(-1) - marks[0])) * (to - from);

function draw() {
  const chart = byId("chart");
  const { width, height } = chart.getBoundingClientRect();
  const [across, up] = [byId("across").value, byId("up").value];
  const values = (key) => data.points.map((point) => point[key]);
  const columns = ticks(Math.min(...values(across)), Math.max(...values(across)), width / 90);
  const rows = ticks(0, Math.max(...values(up)), 6);
  const left = 16 + 7.5 * seconds(rows.at(-1)).length; // room for the longest label
  const [x, y] = [scale(columns, left, width - 24), scale(rows, height - 44, 16)];
  chart.replaceChildren();
  for (const row of rows) {
    add(chart, "line", "", { x1: x(columns[0]), x2: width - 24, y1: y(row), y2: y(row) });
    add(chart, "text", seconds(row), { x: left - 10, y: y(row) + 4, "text-anchor": "end" });
  }
  for (const column of columns) {
    add(chart, "text", number(column), { x: x(column), y: height - 24, "text-anchor": "middle" });
  }
  const title = byId("across").selectedOptions[0].textContent;
  add(chart, "text", title, { x: width / 2, y: height - 4, "text-anchor": "middle" });
  for (const policy of Object.keys(NAMES).reverse()) {
    const own = data.points.filter((point) => point === reactive || point.policy === policy);
    const points = own.map((point) => `${x(point[across])},${y(point[up])}`).join(" ");
    add(chart, "polyline", "", { points, class: policy });
  }
  for (const point of [...data.points].reverse()) {
    const place = { cx: x(point[across]), cy: y(point[up]), r: 5 };
    const dot = add(chart, "circle", "", { ...place, class: point.policy, role: "button" });
    add(dot, "title", point.setting);
    offer(dot, point);
  }
}

const shown = new WeakMap();

function offer(element, point) {
  shown.set(element, point);
  element.classList.toggle("chosen", point === chosen);
  element.setAttribute("tabindex", 0);
  const pick = () => {
    choose(point);
    byId("choice").scrollIntoView({ block: "nearest" });
  };
  element.addEventListener("click", pick);
  element.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" && event.key !== " ") return;
    event.preventDefault();
    pick();
  });
}

function choose(point) {
  chosen = point;
  for (const element of document.querySelectorAll("circle, tbody tr")) {
    element.classList.toggle("chosen", shown.get(element) === point);
  }
  byId("chosen").textContent = name(point) + (point === recommended ? " (recommended)" : "");
  byId("chosen").className = point.policy;
  byId("config").textContent = point.config;
  byId("copy").textContent = "Copy";
  const facts = {
    "Mean wait": seconds(point.mean_wait_s),
    "p95 wait": seconds(point.p95_wait_s),
    "Run's longest wait": seconds(point.mean_run_wait_s),
    "Run time": seconds(point.mean_run_time_s),
    "Of that, waiting": seconds(point.mean_run_delay_s),
    "Idle hours": number(point.idle_machine_hours),
    "All hours": `${number(point.machine_hours)} (${bill(point)})`,
    "Unused machines": number(point.unused_machines),
    ...(reactive.cost ? { Cost: number(point.cost) } : {}),
  };
  byId("facts").replaceChildren();
  for (const [term, value] of Object.entries(facts)) {
    add(byId("facts"), "dt", term);
    add(byId("facts"), "dd", value);
  }
}

function summarize() {
  const learning = data.learning_days ? `, after the first ${number(data.learning_days)} days` : "";
  byId("about").textContent =
    `${data.trace}, pool ${data.pool}: ${number(reactive.jobs)} jobs in ${data.span}` +
    `${learning}. With no spares, jobs wait ` +
    `${seconds(reactive.mean_wait_s)} and take ${number(reactive.machine_hours)} machine hours.`;
  byId("recommendation").textContent = data.recommendation;
  for (const list of ["reasons", "assumptions"]) {
    for (const text of data[list]) add(byId(list), "li", text);
  }
  const halving = Object.values(data.idle_hours_for_half_the_wait);
  byId("halving").hidden = halving.every((value) => value === null);
  const hours = (value) => (value === null ? "not reached" : `${number(value)} h`);
  for (const [policy, title] of Object.entries(NAMES)) {
    const card = add(byId("cards"), "div", "", { class: policy });
    add(card, "b", title);
    add(card, "strong", hours(data.idle_hours_for_half_the_wait[policy]));
    add(card, "span", `for a fifth of it: ${hours(data.idle_hours_for_a_fifth[policy])}`);
  }
  for (const point of data.points) {
    const row = add(byId("rows"), "tr", "", { class: point.policy });
    const keys = ["mean_wait_s", "p95_wait_s", "mean_run_wait_s", "mean_run_time_s"];
    const waits = keys.map((key) => seconds(point[key]));
    const cells = [name(point), point.setting, ...waits, number(point.idle_machine_hours)];
    for (const cell of [...cells, bill(point)]) add(row, "td", cell);
    offer(row, point);
  }
}

const recommended = data.points.find((point) => point.setting === data.recommended.setting);
let chosen = recommended;

if (!reactive.cost) byId("across").querySelector("[value=cost]").remove();
summarize();
draw();
choose(chosen);
byId("axes").addEventListener("change", draw);
window.addEventListener("resize", draw);
byId("copy").addEventListener("click", async () => {
  getSelection().selectAllChildren(byId("config"));
  await navigator.clipboard.writeText(chosen.config);
  byId("copy").textContent = "Copied";
});
