// Makes the provider's `host_ports` answer at localhost too, on the machine and in a job's container.
//
// A forge that listens on loopback gives that address for its actions and artifacts.
"use strict";
const { lookup } = require("dns/promises");
const { forwarder, isActsJob } = require("./containers.js");
const { call, read } = require("./engine.js");
const { limit } = require("./limits.js");

const portsOf = (machine) => JSON.parse(machine?.Config.Labels["hostler.host-ports"] ?? "[]");
const theHost = async () => (await lookup("host.docker.internal", 4)).address;

async function onMachine(machine) {
  for (const port of portsOf(machine)) await forwarder(port, { host: await theHost(), port });
}

// The job's image may have no Node, so a container of the machine's shares its network.
async function beside(id, machine, marks) {
  const ports = portsOf(machine);
  if (!ports.length || !isActsJob(await read(`/containers/${id}/json`))) return;
  const script = `const net = require("net"), host = "${await theHost()}"; ${forwarder}
    for (const port of [${ports}]) forwarder(port, { host, port }).catch(console.error);`;
  const HostConfig = { NetworkMode: `container:${id}` };
  const body = { Image: machine.Image, Entrypoint: [process.execPath, "-e", script], HostConfig };
  limit(body, machine.HostConfig);
  const made = await call("POST", "/containers/create", { ...body, Labels: marks });
  if (made) await call("POST", `/containers/${JSON.parse(made).Id}/start`);
}

module.exports = { beside, onMachine };
