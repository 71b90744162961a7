// Makes the networks that a machine's jobs ask for.
//
// Gitea's and Forgejo's runners ask for one for every job, though only services need it. Docker is
// slow to make one and has few subnets, so with docker = "runner" it waits for the first service.
"use strict";
const { setTimeout: sleep } = require("timers/promises");
const { ask } = require("./engine.js");

const OF_AN_ACT_JOB = /^((GITEA|FORGEJO)-ACTIONS-TASK|WORKFLOW)-/;
const RUNNERS_FILES = "/var/run/act"; // no service has them
const NO_SUBNET = /address pool|free subnet/; // Docker has about 30
const SUBNET_TIMEOUT = 30 * 60_000;
const deferred = new Map(); // by name: its create, and the answer once a service has needed it

// The engine's answer. A job waits for another's network to go, rather than fail.
async function make(path, body, signal) {
  for (const end = Date.now() + SUBNET_TIMEOUT; ; await sleep(2000)) {
    const answer = await ask("POST", path, body, signal);
    if (answer.status < 400 || !NO_SUBNET.test(answer.text) || Date.now() > end) return answer;
  }
}

// Answer a create. `mayDefer` says that a job's container can do with the machine's network.
async function create(path, body, signal, mayDefer) {
  if (!mayDefer || body.EnableIPv6 || !OF_AN_ACT_JOB.test(body.Name)) return make(path, body, signal);
  deferred.set(body.Name, { path, body });
  return { status: 201, text: JSON.stringify({ Id: body.Name, Warning: "" }) };
}

// Call it with the body of a container's create. A job's own container comes after its services.
async function provide(container, signal) {
  const name = container.HostConfig?.NetworkMode, network = deferred.get(name);
  if (!network) return;
  if (container.HostConfig.Mounts?.some((mount) => mount.Target === RUNNERS_FILES)) {
    deferred.delete(name);
    if (!network.answer) {
      container.HostConfig.NetworkMode = "default";
      delete container.NetworkingConfig?.EndpointsConfig?.[name];
      return;
    }
  }
  const { status, text } = await (network.answer ??= make(network.path, network.body, signal));
  if (status >= 400) throw new Error(`cannot make the job's network: ${JSON.parse(text).message}`);
}

module.exports = { create, provide };
