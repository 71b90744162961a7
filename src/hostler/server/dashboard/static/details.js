// Draws the list of jobs or machines, and the drawer with `why`'s explanation of one of them.

import { meter, waitSplit } from "./chart.js";
import { $, h, show } from "./dom.js";
import { machineButtons, poolButtons } from "./operations.js";
import { LISTS, choices, pages, viewState, whyLink } from "./view_state.js";
import { bytes, dayOf, duration, number, plain, prose, secondOf, zoneOf } from "./format.js";

const TONES = new Map(Object.entries({
  queued: ["queued", "waiting"],
  busy: ["running", "busy", "held"],
  idle: ["idle", "ready", "succeeded", "active"],
  fault: ["failed", "lost", "stopped", "kept after failing"],
}).flatMap(([tone, states]) => states.map((state) => [state, tone])));

const badge = (state) => h(`span.state.${TONES.get(state) ?? "starting"}`, null, h("i.swatch"), plain(state));

// For each list: the heading of its names, the heading of its times, and the text if it is empty.
const WORDS = {
  waiting: ["Job", "Waiting", "No job is waiting."],
  running: ["Job", "Running", "No job is running."],
  finished: ["Job", "Ended", "No job has finished yet."],
  machines: ["Machine", "Age", "There is no machine."],
  removed: ["Machine", "Removed", "No machine has been removed yet."],
};

export function drawList(present, list, absent) {
  show($("tabs"), choices("List", "list", Object.entries(LISTS), { page: 0 }));
  if (!list) return show($("list"), h("p.empty", null, absent));
  const { rows, total, now } = list, name = viewState().list;
  const [noun, time, nothing] = WORDS[name];
  if (!total) return show($("list"), h("p.empty", null, viewState().filter ? "Nothing matches the filter." : nothing));
  const ago = ["finished", "removed"].includes(name) ? " ago" : "";
  const row = (item) => h("tr", { "data-key": item.id },
    h("th", { scope: "row" }, whyLink(item.id, plain(item.name)), h("small", null, plain(item.detail))),
    h("td", null, badge(item.state)),
    h("td.pool", null, item.pool),
    h("td.count", null, duration(Math.round(now - item.since)) + ago),
    h("td.note", null, h("p", null, prose(item.note)), name === "machines" && machineButtons(present, item)));
  show($("list"),
    h("table", null,
      h("thead", null, h("tr", null, h("th", null, noun), h("th", null, "State"), h("th", null, "Pool"),
        h("th.count", null, time), h("th.note", null, name === "waiting" || name === "machines" ? "Why" : "Note"))),
      h("tbody", null, rows.map(row))),
    pages("page", list, "Pages"));
}

export function drawAnswer(present, answer, absent) {
  if (!answer || answer.refusal) {
    const text = answer ? plain(answer.refusal.replace(/^./, (c) => c.toUpperCase())) : absent;
    return show($("answer"), h("h2", { id: "asked" }, plain(viewState().why)), h("p.empty", null, text));
  }
  const { kind, id, name, url, pool, machine, wait, usage, timeline, others } = answer;
  show($("answer"),
    h("p.kind", null, h("span.soft", null, kind, name && id && ` ${plain(id)}`), badge(answer.outcome || answer.state)),
    h("h2", { id: "asked" }, plain(name || id)),
    h("div.verdict", null, h("p", null, prose(answer.summary)), answer.advice && h("p.soft", null, prose(answer.advice))),
    h("p.related", null,
      pool && kind !== "pool" && whyLink(pool, `Pool ${pool}`),
      machine && kind !== "machine" && whyLink(machine, "Its machine"),
      /^https?:\/\//i.test(url) && h("a", { href: url, target: "_blank", rel: "noreferrer" }, "On the forge"),
      kind === "pool" && poolButtons(present, id),
      kind === "machine" && machineButtons(present, answer)),
    wait && [h("h3", null, `Wait: ${duration(wait.total)}`), waitSplit(wait, duration, { room: present.room_spent[answer.room_cause] })],
    answer.downtime >= 1 && h("p.soft", null, `hostler was not running for ${duration(answer.downtime)} of that.`),
    answer.held_by.length > 0 && [h("h3", null, "Meanwhile the cap was held by"), h("ul.holders", null, answer.held_by.map(holder))],
    usage && [h("h3", null, `Used in ${duration(usage.seconds)}`), used(usage)],
    answer.console.length > 0 && [
      h("h3", null, "Output of ", whyLink(answer.console_of, answer.console_of)),
      h("pre", { tabindex: 0, "data-key": answer.console_of }, plain(answer.console.join("\n"))),
    ],
    timeline.length > 0 && [h("h3", null, `Timeline, in your time zone (${zoneOf(timeline.at(-1).at)})`), h("ol.timeline", null, timeline.map(entry))],
    others.length > 0 && [h("h3", null, "Other jobs"), h("p.related", null, others.map((job) => whyLink(job, plain(job))))]);
}

const holder = ({ job, lease, name, machine, seconds }) =>
  h("li", null, whyLink(job || machine, plain(name || lease || job || machine)), h("span.soft", null, ` for ${duration(seconds)}`));

// Returns a line for each figure that was measured, with a bar where it has a limit.
function used({ seconds, cpu_seconds, cpu_limit, peak_memory, memory_limit, disk, oom_kills }) {
  const line = (name, value, limit, format, note, tone = "busy") => value !== null && [
    h("dt", null, name),
    h("dd", null, h("b", null, format(value)), limit ? ` of ${format(limit)}` : "", h("span.soft", null, note),
      limit > 0 && meter([[tone, Math.min(value, limit)]], limit)),
  ];
  const victims = oom_kills === 1 ? "a process" : `${number(oom_kills)} processes`;
  const killed = oom_kills > 0 ? `; the kernel killed ${victims}` : "";
  return h("dl.used", null,
    line("Memory", peak_memory, memory_limit, bytes, ` at the peak${killed}`, killed ? "fault" : "busy"),
    line("CPUs", cpu_seconds === null || !seconds ? null : cpu_seconds / seconds, cpu_limit, number, " on average"),
    line("Disk", disk, null, bytes, ""));
}

function entry({ at, kind, message, warning }, n, all) {
  const gap = n ? at - all[n - 1].at : 0;
  const day = dayOf(at) !== dayOf(n ? all[n - 1].at : Date.now() / 1000) && h("small", null, dayOf(at));
  return h(warning ? "li.warning" : "li", null,
    h("time", null, secondOf(at), day),
    h("div", null,
      h("b", null, kind.replace(/[._]/g, " ").replace(/^./, (c) => c.toUpperCase())),
      gap >= 0.05 && h("span.soft", null, ` +${duration(gap)}`),
      !kind.endsWith(`.${message}`) && h("p.soft", null, plain(message))));
}
