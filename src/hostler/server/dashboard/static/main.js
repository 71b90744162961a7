// The dashboard's entry point: signs in, polls the API, and redraws the page.
//
// present.js, past.js, caches.js and details.js each draw one part of it, with the helpers in
// dom.js, chart.js and format.js. view_state.js says what is selected, and api.js makes the requests.

import { Refusal, store, stored, read, signIn, signOut, signedIn } from "./api.js";
import { drawCaches } from "./caches.js";
import { Chart } from "./chart.js";
import { drawAnswer, drawList } from "./details.js";
import { $, show } from "./dom.js";
import { drawCosts, drawDemand, drawWaits } from "./past.js";
import { address, viewState } from "./view_state.js";
import { drawFigures, drawPools, drawProblems, drawScope } from "./present.js";
import { secondOf } from "./format.js";

const TICK = 1000;
const THEME = "hostler theme";
const THEMES = ["auto", "light", "dark"];

// Polls one API route, one request at a time. An answer to an earlier query is discarded.
class Feed {
  data = null;
  failure = null;
  #question = "";
  #askedAt = -Infinity;
  #busy = false;

  constructor(route, query, seconds) {
    Object.assign(this, { route, query, seconds });
  }

  async refresh() {
    const query = this.query(viewState()), question = JSON.stringify(query);
    const fresh = question === this.#question;
    if (fresh && (this.#busy || paused || performance.now() - this.#askedAt < 1000 * this.seconds(viewState()) - TICK / 2)) return;
    [this.#question, this.#askedAt, this.#busy] = [question, performance.now(), query !== null];
    if (query === null) return this.#settle(null, null);
    const outcome = await read(this.route, query).then((data) => [data, null], (error) => [fresh ? this.data : null, error]);
    if (question === this.#question) this.#settle(...outcome);
  }

  forget() {
    [this.data, this.failure, this.#question] = [null, null, ""];
  }

  #settle(data, failure) {
    const refused = failure instanceof Refusal && [400, 404].includes(failure.status) && this === answer;
    [this.data, this.failure] = refused ? [{ refusal: failure.message }, null] : [data, failure];
    this.#busy = false;
    if (failure?.status === 401) showSignIn("Your session has ended.");
    else draw();
  }
}

const present = new Feed("dashboard/present", () => ({}), () => 2);
const past = new Feed("dashboard/past", ({ range, pool }) => ({ range, pool }), ({ range }) => ({ "5m": 2, "1h": 4 })[range] ?? 15);
const list = new Feed("dashboard/list", (at) => ({ of: at.list, pool: at.pool, page: at.page, filter: $("filter").value }), () => 2);
const answer = new Feed("why", ({ why }) => (why ? { subject: why } : null), () => 4);
const feeds = [present, past, list, answer];
const [demandChart, waitChart] = ["demand", "waits"].map((id) => new Chart($(id), drawCharts));
let paused = false;
let before = viewState();

function refresh() {
  if (!$("app").hidden && !document.hidden) feeds.forEach((feed) => feed.refresh());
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
  drawScope();
  drawFigures(now, past.data);
  drawPools(now);
  drawCharts();
  if (past.data) drawCosts(now, past.data);
  drawCaches(now.caches);
  drawList(list.data);
  drawDrawer();
}

function drawCharts() {
  if (!present.data || !past.data) return;
  drawDemand(demandChart, present.data, past.data);
  drawWaits(waitChart, past.data);
}

function drawDrawer() {
  const wanted = viewState().why !== "" && !$("app").hidden;
  if (wanted) drawAnswer(answer.data);
  if (wanted && !$("drawer").open) $("drawer").showModal();
  if (!wanted && $("drawer").open) $("drawer").close();
}

function showApp() {
  [$("sign-in-page").hidden, $("app").hidden, $("token").value] = [true, false, ""];
  refresh();
}

function showSignIn(reason) {
  signOut();
  feeds.forEach((feed) => feed.forget());
  [$("sign-in-page").hidden, $("app").hidden] = [false, true];
  drawDrawer();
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
$("sign-out").addEventListener("click", () => showSignIn(""));
$("pulse").addEventListener("click", () => {
  paused = !paused;
  draw();
});
$("theme").addEventListener("click", () => {
  store(THEME, THEMES[(THEMES.indexOf(document.documentElement.dataset.theme) + 1) % THEMES.length]);
  setTheme(stored(THEME));
});
$("filter").addEventListener("input", () => {
  history.replaceState(null, "", address({ page: 0 }));
  refresh();
});
$("drawer").addEventListener("close", () => {
  if (viewState().why && !$("app").hidden && !$("drawer").open) location.hash = address({ why: "" });
});
$("drawer").addEventListener("click", (event) => event.target === $("drawer") && $("drawer").close());
document.addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target.matches("input") || event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  $("subject").select();
  $("subject").focus();
});
document.addEventListener("visibilitychange", refresh);
addEventListener("hashchange", () => {
  if (signInFromLink()) return;
  if (viewState().why !== before.why) answer.forget();
  if (viewState().list !== before.list) list.forget();
  before = viewState();
  refresh();
  draw();
});

setTheme(stored(THEME) ?? THEMES[0]);
setInterval(refresh, TICK);
if (!signInFromLink()) signedIn() ? showApp() : showSignIn("");
