// Tells a step that was killed for memory why, in its own output. The runner shows only "137".
"use strict";
const { call, read } = require("./engine.js");

const EXEC = /^(?:\/v[\d.]+)?\/exec\/([^/]+)\/start(?:\?|$)/;
const SAID = "hostler: a process of this job was killed, since it ran out of memory.\n";

// Call it as a stream begins. What it returns gives the bytes to add at the stream's end.
function lastWords(path) {
  const [, id] = EXEC.exec(path) ?? [], since = Date.now() / 1000;
  return async () => {
    const exec = id && (await read(`/exec/${id}/json`));
    if (!exec?.ExitCode) return "";
    const filters = JSON.stringify({ container: [exec.ContainerID], event: ["oom"] });
    const query = new URLSearchParams({ since, until: Date.now() / 1000, filters });
    if (!(await call("GET", `/events?${query}`, null, AbortSignal.timeout(3000)))) return "";
    // With no terminal, each piece has a header: the stream's number, and the length.
    const header = exec.ProcessConfig.tty ? [] : [2, 0, 0, 0, 0, 0, 0, SAID.length];
    return Buffer.concat([Buffer.from(header), Buffer.from(SAID)]);
  };
}

module.exports = { lastWords };
