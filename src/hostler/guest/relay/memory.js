// Holds a machine's containers to its limits together, and tells a step why it was killed.
//
// The kernel limits each container alone, and a job may ask for any number of services. Of a kill
// the runner shows only "137".
"use strict";
const { setTimeout: sleep } = require("timers/promises");
const { call, read } = require("./engine.js");
const { killed } = require("./usage.js");

const EXEC = /^(?:\/v[\d.]+)?\/exec\/([^/]+)\/start(?:\?|$)/;
const OUT_OF_MEMORY = "a process of this job was killed, since it ran out of memory";
// By the limit's key: a container's use of it. The kernel's caches do not count.
const USES = {
  Memory: ["memory", ({ memory_stats }) =>
    (memory_stats?.stats?.active_anon ?? 0) + (memory_stats?.stats?.inactive_anon ?? 0)],
  PidsLimit: ["processes", ({ pids_stats }) => pids_stats?.current ?? 0],
};
const verdicts = new Map(); // by the id of each container of a job that lost one
let starts = 0;

// Call it after each start. It looks for as long as several containers run.
async function holdTogether(machine, limits) {
  if (starts++) return;
  const filters = encodeURIComponent(JSON.stringify({ label: [`hostler.left-by=${machine}`] }));
  for (let seen = 0; seen !== starts; await sleep(500)) {
    seen = starts;
    try {
      const running = await read(`/containers/json?filters=${filters}`);
      if (running.length < 2) continue;
      seen = 0;
      await killTheLargest(running, limits);
    } catch {
      seen = 0;
      await sleep(5000); // the engine may come back
    }
  }
  starts = 0;
}

async function killTheLargest(running, limits) {
  const stats = await Promise.all(running.map(({ Id }) =>
    read(`/containers/${Id}/stats?stream=0&one-shot=1`)));
  for (const [key, [what, use]] of Object.entries(USES)) {
    const used = stats.map((each) => (each ? use(each) : 0));
    if (!(limits[key] > 0 && used.reduce((a, b) => a + b) > limits[key])) continue;
    const largest = running[used.indexOf(Math.max(...used))];
    const verdict = `a container of this job was killed, since together they ran out of ${what}`;
    for (const { Id, Labels } of running) {
      if (Labels["hostler.slot"] === largest.Labels["hostler.slot"]) verdicts.set(Id, verdict);
    }
    if (key === "Memory") killed(largest.Id);
    return call("POST", `/containers/${largest.Id}/kill`);
  }
}

async function kernelsVerdict(container, since) {
  const filters = JSON.stringify({ container: [container], event: ["oom"] });
  const query = new URLSearchParams({ since, until: Date.now() / 1000, filters });
  return (await call("GET", `/events?${query}`, null, AbortSignal.timeout(3000))) && OUT_OF_MEMORY;
}

// Call it as a stream begins. What it returns gives the bytes to add at the stream's end.
function lastWords(path) {
  const [, id] = EXEC.exec(path) ?? [], since = Date.now() / 1000;
  return async () => {
    const exec = id && (await read(`/exec/${id}/json`));
    if (!exec?.ExitCode) return "";
    const verdict = verdicts.get(exec.ContainerID) ?? (await kernelsVerdict(exec.ContainerID, since));
    if (!verdict) return "";
    const said = `hostler: ${verdict}.\n`;
    // With no terminal, each piece has a header: the stream's number, and the length.
    const header = exec.ProcessConfig.tty ? [] : [2, 0, 0, 0, 0, 0, 0, said.length];
    return Buffer.concat([Buffer.from(header), Buffer.from(said)]);
  };
}

module.exports = { holdTogether, lastWords };
