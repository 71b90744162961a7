// Signs in, keeps the data fresh, and draws whatever has changed.

import { Refusal, keep, kept, read, signIn, signOut, signedIn } from "./api.js";
import { Chart } from "./chart.js";
import { drawAnswer, drawList } from "./details.js";
import { $, show } from "./dom.js";
import { drawCosts, drawDemand, drawWaits } from "./past.js";
import { address, place } from "./place.js";
import { drawFigures, drawPools, drawProblems, drawScope } from "./present.js";
import { secondOf } from "./words.js";

const TICK = 1000;
const THEME = "hostler theme";
const THEMES = ["auto", "light", "dark"];

// One route's latest answer. It is dropped when the question changes, and asked for one at a time.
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
    const query = this.query(place()), question = JSON.stringify(query);
    const fresh = question === this.#question;
    if (fresh && (this.#busy || paused || performance.now() - this.#askedAt < 1000 * this.seconds(place()) - TICK / 2)) return;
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
    if (failure?.status === 401) leave("Your session has ended.");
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
let before = place();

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
  drawList(list.data);
  drawDrawer();
}

function drawCharts() {
  if (!present.data || !past.data) return;
  drawDemand(demandChart, present.data, past.data);
  drawWaits(waitChart, past.data);
}

function drawDrawer() {
  const wanted = place().why !== "" && !$("app").hidden;
  if (wanted) drawAnswer(answer.data);
  if (wanted && !$("drawer").open) $("drawer").showModal();
  if (!wanted && $("drawer").open) $("drawer").close();
}

function enter() {
  [$("door").hidden, $("app").hidden, $("token").value] = [true, false, ""];
  refresh();
}

function leave(reason) {
  signOut();
  feeds.forEach((feed) => feed.forget());
  [$("door").hidden, $("app").hidden] = [false, true];
  drawDrawer();
  show($("refusal"), reason);
  $("token").focus();
}

async function knock(secret, ifRefused) {
  try {
    await signIn(secret);
    enter();
  } catch (error) {
    const reason = error instanceof Refusal ? error.message : "hostler does not answer.";
    if (signedIn()) enter();
    else leave(error.status === 401 ? ifRefused : reason);
  }
}

function arrive() {
  const ticket = new URLSearchParams(location.hash.slice(1)).get("ticket");
  if (ticket === null) return false;
  history.replaceState(null, "", address({}));
  knock(ticket, "That link has been used, or is more than ten minutes old.");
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

submitted("sign-in", () => knock($("token").value.trim(), "hostler does not know that token."));
submitted("ask", () => (location.hash = address({ why: $("subject").value.trim() })));
$("sign-out").addEventListener("click", () => leave(""));
$("pulse").addEventListener("click", () => {
  paused = !paused;
  draw();
});
$("theme").addEventListener("click", () => {
  keep(THEME, THEMES[(THEMES.indexOf(document.documentElement.dataset.theme) + 1) % THEMES.length]);
  setTheme(kept(THEME));
});
$("filter").addEventListener("input", () => {
  history.replaceState(null, "", address({ page: 0 }));
  refresh();
});
$("drawer").addEventListener("close", () => {
  if (place().why && !$("app").hidden && !$("drawer").open) location.hash = address({ why: "" });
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
  if (arrive()) return;
  if (place().why !== before.why) answer.forget();
  if (place().list !== before.list) list.forget();
  before = place();
  refresh();
  draw();
});

setTheme(kept(THEME) ?? THEMES[0]);
setInterval(refresh, TICK);
if (!arrive()) signedIn() ? enter() : leave("");
