// Measures the containers of each slot's job, which the machine's own cgroup does not hold.
//
// A slot's count is in a file, in the words of usage.py. The guest removes that file
// before each runner, which starts a new count, and reads it when the runner has ended.
"use strict";
const fs = require("fs"), http = require("http"), readline = require("readline");
const { setTimeout: sleep } = require("timers/promises");
const { call, engine, read } = require("./engine.js");

const INTERVAL = 3000; // for each container, since a reading costs the engine milliseconds
const PATIENCE = 5000;
const counts = new Map(); // by slot
const sum = (numbers) => [...numbers].reduce((a, b) => a + b, 0);
// Without the kernel's caches. Podman gives only the total, from which it has taken most of them.
const memoryOf = ({ stats, usage = 0 } = {}) =>
  stats?.active_anon === undefined ? usage : stats.active_anon + stats.inactive_anon;

class Count {
  constructor(client) {
    Object.assign(this, { client, containers: new Map(), volumes: new Map(), peak: 0 });
  }

  running() {
    return [...this.containers.values()].filter((each) => each.runs);
  }

  find(name) {
    return [...this.containers.values()].find((each) => each.id.startsWith(name) || each.name === name);
  }

  async add(name) {
    const seen = await read(`/containers/${name}/json`);
    const known = this.containers.get(seen?.Id) ?? { cpu: 0, kills: 0 };
    // One that is started again counts its time from 0.
    const earlier = known.runs ? known.earlier : known.cpu;
    const each = Object.assign(known, { id: seen?.Id ?? name, name: seen?.Name.slice(1), earlier });
    this.containers.set(each.id, Object.assign(each, { memory: 0 }));
    this.save();
    return each;
  }

  follow(each) {
    each.runs = true;
    this.watching ??= this.watch().finally(() => (this.watching = null));
  }

  async watch() {
    for (let pause = 250; this.running().length && counts.get(this.client.slot) === this; ) {
      await sleep(pause);
      await this.sample(this.running()).catch(() => {}); // the engine may come back
      pause = Math.min(2 * pause, INTERVAL * this.running().length);
    }
  }

  async sample(containers) {
    for (const each of containers) {
      const stats = await read(`/containers/${each.id}/stats?stream=0&one-shot=1`);
      const time = stats?.cpu_stats?.cpu_usage?.total_usage;
      each.runs = Boolean(time);
      if (!time) continue;
      each.cpu = Math.max(each.cpu, each.earlier + time);
      each.memory = memoryOf(stats.memory_stats);
      // As in meter_cgroup.sh. The engine gives the high-water mark only under cgroup v1.
      const { max_usage: mark = 0, usage = 0 } = stats.memory_stats ?? {}, cache = usage - each.memory;
      if (mark > (each.mark ?? 0)) this.peak = Math.max(this.peak, mark - Math.max(cache, each.cache ?? 0));
      Object.assign(each, { mark, cache });
    }
    this.peak = Math.max(this.peak, sum(this.running().map((each) => each.memory)));
    this.save();
  }

  // The last look at a container that is about to be stopped or removed.
  async close(each) {
    await this.sample([each]);
    const seen = await read(`/containers/${each.id}/json?size=1`);
    if (!seen) return;
    if (seen.State.OOMKilled) each.kills ||= 1;
    each.disk = seen.SizeRw ?? 0;
    for (const { Name, Destination } of seen.Mounts.filter((mount) => mount.Type === "volume")) {
      const labels = (await read(`/volumes/${Name}`))?.Labels ?? {};
      const ours = labels["hostler.left-by"] === this.client.marks["hostler.left-by"];
      if (!(ours || "com.docker.volume.anonymous" in labels) || this.volumes.get(Name) >= 0) continue;
      this.volumes.set(Name, NaN);
      if (each.runs) this.volumes.set(Name, await sizeIn(each.id, Destination));
    }
    this.save();
  }

  save() {
    const file = this.client.countFile, all = [...this.containers.values()];
    if (counts.get(this.client.slot) !== this || (this.saved && !fs.existsSync(file))) return;
    const words = {
      relay: 1,
      relay_only: Number(!this.client.jobsOnMachine),
      relay_cpu: sum(all.map((each) => each.cpu)) / 1e7,
      relay_memory: this.peak / 1024,
      relay_disk: sum([...all.map((each) => each.disk), ...this.volumes.values()]) / 1024,
      relay_kills: sum(all.map((each) => each.kills)),
    };
    const known = Object.entries(words).filter(([, value]) => value >= 0);
    try {
      fs.writeFileSync(`${file}.new`, known.map(([key, value]) => `${key}=${Math.round(value)}\n`).join(""));
      fs.renameSync(`${file}.new`, file);
      this.saved = true;
    } catch {} // a full disk must not end the relay
  }
}

// The engine sizes only all of the host's volumes at once, so the container is asked. NaN if it fails.
async function sizeIn(id, path) {
  const command = { Cmd: ["du", "-sxk", path], User: "0", AttachStdout: true, Tty: true };
  const exec = JSON.parse(await call("POST", `/containers/${id}/exec`, command));
  const said = exec && (await call("POST", `/exec/${exec.Id}/start`, { Tty: true }, AbortSignal.timeout(PATIENCE)));
  return 1024 * Number(/^(\d+)\t/m.exec(said)?.[1]);
}

// Count a kill for lack of memory.
function killed(id) {
  for (const count of counts.values()) {
    if (!count.containers.has(id)) continue;
    count.containers.get(id).kills++;
    count.save();
  }
}

// The engine keeps few past events, and a container may be removed as it dies.
let listening = false;
function listenForKills(machine) {
  if (listening) return;
  listening = true;
  const filters = JSON.stringify({ label: [`hostler.left-by=${machine}`], event: ["oom"] });
  http.get({ ...engine, path: `/events?${new URLSearchParams({ filters })}`, agent: false }, (reply) => {
    const lines = readline.createInterface({ input: reply }).on("error", () => {});
    lines.on("line", (line) => killed(/"ID":"(\w+)"/.exec(line)?.[1]));
  }).on("error", () => {}).on("close", () => (listening = false));
}

// Call it before a container starts, and what it returns after that. Neither fails a job's request.
async function starting(name, client) {
  listenForKills(client.marks["hostler.left-by"]);
  const known = counts.get(client.slot);
  if (!known || (known.saved && !fs.existsSync(client.countFile))) counts.set(client.slot, new Count(client));
  const count = counts.get(client.slot), each = await count.add(name).catch(() => {});
  return () => each && count.follow(each);
}

// Call it before a container is stopped or removed.
async function ending(name, client) {
  const count = counts.get(client.slot), each = count?.find(name);
  if (each) await Promise.race([count.close(each).catch(() => {}), sleep(PATIENCE)]);
}

module.exports = { ending, killed, starting };
