// The dashboard's entry point: signs in, polls the API, and redraws the page.
//
// present.js, past.js, costs.js, caches.js and details.js each draw one part of it, with the helpers
// in dom.js, chart.js and format.js. operations.js changes pools and machines, view_state.js says
// what is selected, and api.js makes the requests.

import { Refusal, store, stored, read, signIn, signOut, signedIn } from "./api.js";
import { drawCaches } from "./caches.js";
import { Chart } from "./chart.js";
import { downloadReport, drawCosts, reportQuery } from "./costs.js";
import { drawAnswer, drawList } from "./details.js";
import { $, show } from "./dom.js";
import { listenForOperations } from "./operations.js";
import { drawDemand, drawNoCharts, drawWaits } from "./past.js";
import { address, viewState } from "./view_state.js";
import { drawFigures, drawPools, drawProblems, drawScope, scoped } from "./present.js";
import { secondOf } from "./format.js";

const TICK = 1000;
const THEME = "hostler theme";
const THEMES = ["auto", "light", "dark"];
const REST = 100; // a route is asked again no sooner than this many times the CPU that its answer took
// Every element that is drawn from hostler's data.
const DRAWN = ["offline", "problems", "scope", "figures", "pools", "demand", "waits", "caches", "list", "report", "answer",
  "question", "objection", "done"];
const TYPED = { filter: "page", search: "row" }; // each field that is kept in the address, and its table's page

// Polls one API route, one request at a time. An answer to an earlier query is discarded.
class Feed {
  data = null;
  failure = null;
  #rest = 0; // seconds
  #question = "";
  #subject = "";
  #askedAt = -Infinity;
  #busy = false;

  // `data` is dropped as soon as the query changes in anything but its `lesser` keys.
  constructor(route, query, seconds, lesser = []) {
    Object.assign(this, { route, query, seconds, lesser });
  }

  get absent() {
    return this.failure ? "No data." : "Loading…";
  }

  async refresh(atOnce = false) {
    const query = this.query(viewState()), question = JSON.stringify(query);
    const subject = JSON.stringify(query, (key, value) => (this.lesser.includes(key) ? undefined : value));
    const same = question === this.#question, frozen = paused && same && !atOnce;
    const early = performance.now() - this.#askedAt < 1000 * Math.max(this.seconds(viewState()), this.#rest) - TICK / 2;
    // While paused, one feed still asks, but only to learn whether the session has ended.
    if (same && !atOnce && (this.#busy || early || (paused && this !== present))) return;
    if (subject !== this.#subject) this.forget();
    const askedAt = performance.now();
    [this.#question, this.#subject, this.#askedAt, this.#busy] = [question, subject, askedAt, query !== null];
    if (query === null) return;
    const [data, cpu, failure = null] = await read(this.route, query).catch((error) => [same ? this.data : null, 0, error]);
    if (askedAt !== this.#askedAt || question !== this.#question) return;
    // After a time-out hostler may still be at work, so it is left alone for as long again.
    [this.#busy, this.#rest] = [false, failure ? (2 * (performance.now() - askedAt)) / 1000 : REST * cpu];
    if (failure?.status === 401) return showSignIn("Your session has ended.");
    if (frozen) return;
    const refused = failure instanceof Refusal && [400, 404].includes(failure.status) && [answer, report].includes(this);
    [this.data, this.failure] = refused ? [{ refusal: failure.message }, null] : [data, failure];
    draw();
  }

  forget() {
    [this.data, this.failure, this.#question] = [null, null, ""];
  }
}

const present = new Feed("dashboard/present", () => ({}), () => 2);
const past = new Feed("dashboard/past", ({ range, pool }) => ({ range, pool }), ({ range }) => ({ "5m": 2, "1h": 4 })[range] ?? 15);
const list = new Feed("dashboard/list", ({ list, pool, page, filter }) => ({ of: list, pool, page, filter }), () => 2, ["page", "filter"]);
// It is the slowest to make, so it waits until the rest of the page is there.
const report = new Feed("dashboard/report", (at) => present.data && reportQuery(at), () => 4);
const answer = new Feed("why", ({ why }) => (why ? { subject: why } : null), () => 4);
const feeds = [present, past, list, report, answer];
const [demandChart, waitChart] = ["demand", "waits"].map((id) => new Chart($(id), drawCharts));
let paused = false;
let inDrawer = "";

function refresh(atOnce = false) {
  if (!$("app").hidden && !document.hidden) feeds.forEach((feed) => feed.refresh(atOnce));
}

function draw() {
  const failure = feeds.find((feed) => feed.failure)?.failure, now = present.data;
  $("pulse").dataset.state = failure ? "offline" : paused ? "paused" : "live";
  show($("pulse"), failure ? "Offline" : paused ? "Paused" : "Live");
  $("offline").hidden = !failure;
  const cause = failure instanceof Refusal ? `hostler cannot answer: ${failure.message}.` : "hostler does not answer.";
  show($("offline"), failure && [cause, now && ` This is how things stood at ${secondOf(now.now)}.`]);
  if (!now) return;
  const faults = now.problems.filter((problem) => problem.fault).length;
  document.title = `${faults ? `(${faults}) ` : ""}${now.installation}`;
  show($("name"), now.installation);
  drawProblems(now);
  drawScope(now);
  $("figures").hidden = $("charts").hidden = !scoped(now);
  if (scoped(now)) drawFigures(now, past.data, report.data?.rows && report.data);
  else show($("figures"));
  drawPools(now);
  drawCharts();
  drawCosts(now, report.data, report.absent);
  drawCaches(now.caches);
  drawList(now, list.data, list.absent);
  drawDrawer();
}

function drawCharts() {
  if (!present.data) return;
  if (!past.data || !scoped(present.data)) return drawNoCharts(past.absent);
  drawDemand(demandChart, present.data, past.data);
  drawWaits(waitChart, past.data);
}

// A dialog's close event comes late, so the drawer opens and closes only when its subject changes.
function drawDrawer() {
  const wanted = $("app").hidden ? "" : viewState().why;
  if (wanted) drawAnswer(present.data, answer.data, answer.absent);
  if (wanted === inDrawer) return;
  inDrawer = wanted;
  if (!wanted) $("drawer").close();
  else if (!$("drawer").open) $("drawer").showModal();
}

// Brings the page in line with its address.
function follow() {
  for (const id of Object.keys(TYPED)) {
    if ($(id).value !== viewState()[id]) $(id).value = viewState()[id];
  }
  refresh();
  draw();
}

function amend(changes) {
  history.replaceState(null, "", address(changes));
  follow();
}

function showApp() {
  [$("sign-in-page").hidden, $("app").hidden, $("token").value] = [true, false, ""];
  paused = false;
  feeds.forEach((feed) => feed.forget());
  follow();
}

function showSignIn(reason) {
  signOut();
  feeds.forEach((feed) => feed.forget());
  [$("sign-in-page").hidden, $("app").hidden] = [false, true];
  drawDrawer();
  $("confirm").close();
  DRAWN.forEach((id) => show($(id)));
  $("subject").value = "";
  show($("name"), (document.title = "hostler"));
  show($("refusal"), reason);
  $("token").focus();
}

async function trySignIn(secret, ifRefused) {
  try {
    await signIn(secret);
    showApp();
  } catch (error) {
    const reason = error instanceof Refusal ? error.message : "hostler does not answer.";
    if (signedIn()) showApp();
    else showSignIn(error.status === 401 ? ifRefused : reason);
  }
}

// Signs in with the login code in the URL, and returns whether there was one.
function signInFromLink() {
  const ticket = new URLSearchParams(location.hash.slice(1)).get("ticket");
  if (ticket === null) return false;
  history.replaceState(null, "", address({}));
  trySignIn(ticket, "That link has been used, or is more than ten minutes old.");
  return true;
}

function setTheme(theme) {
  document.documentElement.dataset.theme = theme;
  show($("theme"), `Theme: ${theme}`);
}

function submitted(id, act) {
  $(id).addEventListener("submit", (event) => {
    event.preventDefault();
    act();
  });
}

submitted("sign-in", () => trySignIn($("token").value.trim(), "hostler does not know that token."));
submitted("ask", () => (location.hash = address({ why: $("subject").value.trim() })));
$("sign-out").addEventListener("click", () => {
  showSignIn("");
  history.replaceState(null, "", location.pathname);
  follow();
});
addEventListener("storage", () => $("app").hidden || signedIn() || showSignIn("")); // another tab has signed out
$("pulse").addEventListener("click", () => {
  paused = !paused;
  draw();
});
$("theme").addEventListener("click", () => {
  store(THEME, THEMES[(THEMES.indexOf(document.documentElement.dataset.theme) + 1) % THEMES.length]);
  setTheme(stored(THEME));
});
for (const [id, page] of Object.entries(TYPED)) {
  $(id).addEventListener("input", () => amend({ [id]: $(id).value, [page]: 0 }));
}
for (const id of ["from", "to"]) {
  $(id).addEventListener("change", () => amend({ from: $("from").value, to: $("to").value, row: 0 }));
}
$("download").addEventListener("click", () => downloadReport(report.data).catch(() => report.refresh(true)));
listenForOperations(() => refresh(true));
$("drawer").addEventListener("close", () => {
  if (!inDrawer || inDrawer !== viewState().why || $("drawer").open) return;
  inDrawer = "";
  location.hash = address({ why: "" });
});
$("drawer").addEventListener("click", (event) => event.target === $("drawer") && $("drawer").close());
document.addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target.matches("input") || event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  $("subject").select();
  $("subject").focus();
});
document.addEventListener("visibilitychange", () => refresh());
addEventListener("hashchange", () => signInFromLink() || follow());

setTheme(stored(THEME) ?? THEMES[0]);
setInterval(refresh, TICK);
if (!signInFromLink()) signedIn() ? showApp() : showSignIn("");
