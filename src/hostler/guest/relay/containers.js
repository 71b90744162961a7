// Makes containers on a shared engine act as if the engine were the machine's own.
//
// - The machine's paths in bind mounts become the host's.
// - A runner's containers take no fixed port of the host, so two jobs cannot collide.
// - The machine's network replaces the engine's default one, which all containers share.
// - One with the label `hostler.job` also joins the machine's network, where caches are.
// - For a job on the machine itself, published ports answer on the machine's localhost too.
"use strict";
const net = require("net");
const { call, engine, read } = require("./engine.js");

const JOB = "hostler.job", PORTS = "hostler.ports";
// Gitea's and Forgejo's runners cannot label all of their containers, but name them so.
const OF_AN_ACT_RUNNER = /^(GITEA|FORGEJO)-ACTIONS-TASK-/;
const DEFAULT_NETWORKS = ["", "default", "bridge", "podman"];
const ENGINE_SOCKETS = [engine.socketPath, "/var/run/docker.sock", "/run/docker.sock"];

class Containers {
  // `machine` is the engine's account of the machine, or null if that is not a container.
  constructor(machine) {
    this.machine = machine;
    this.mounts = (machine?.Mounts ?? []).sort((a, b) => b.Destination.length - a.Destination.length);
    const networks = Object.entries(machine?.NetworkSettings.Networks ?? {});
    this.network = networks.find(([, each]) => each.IPAddress)?.[0];
    this.replacesDefault = Boolean(this.network) && !DEFAULT_NETWORKS.includes(this.network);
  }

  // Change the body of a create, if it names the engine's default network or none.
  place(body) {
    if (!this.replacesDefault) return;
    const host = (body.HostConfig ??= {}), endpoints = body.NetworkingConfig?.EndpointsConfig ?? {};
    for (const name of DEFAULT_NETWORKS.filter((each) => each in endpoints)) {
      endpoints[this.network] = endpoints[name];
      delete endpoints[name];
    }
    if (!DEFAULT_NETWORKS.includes(host.NetworkMode ?? "")) return;
    host.NetworkMode = this.network;
    if (!host.Links?.length) return;
    // On any other network, Docker reads links from here.
    endpoints[this.network] = { ...endpoints[this.network], Links: host.Links };
    body.NetworkingConfig = { EndpointsConfig: endpoints };
  }

  // Change the rest of that body.
  adapt(body, name, client) {
    const host = body.HostConfig ?? {};
    const beside = !client.jobsOnMachine || OF_AN_ACT_RUNNER.test(name); // its job is in a container
    const byRunner = beside || JOB in body.Labels;
    const onHost = (path) => this.onHost(path, client.socket);
    host.Binds &&= host.Binds.map((bind) => bind.replace(/^\/[^:]*(?=:)/, onHost));
    for (const mount of host.Mounts ?? []) {
      if (mount.Type === "bind") mount.Source = onHost(mount.Source);
      // The engine makes a volume that is missing, which then goes with the job too.
      if (mount.Type === "volume" && byRunner) {
        mount.VolumeOptions = { ...mount.VolumeOptions, Labels: client.marks };
      }
    }
    if (this.network && byRunner) host.PublishAllPorts = false; // on every address
    if (!this.network || !Object.keys(host.PortBindings ?? {}).length) return;
    if (!beside) body.Labels[PORTS] = JSON.stringify(host.PortBindings);
    if (!byRunner) return;
    for (const port in host.PortBindings) host.PortBindings[port] = [{ HostIp: "127.0.0.1" }];
  }

  onHost(path, socket) {
    // A container that is given the engine goes through the relay too.
    if (ENGINE_SOCKETS.includes(path)) path = socket;
    const mount = this.mounts.find((each) => `${path}/`.startsWith(`${each.Destination}/`));
    return mount ? mount.Source + path.slice(mount.Destination.length) : path;
  }

  // Before a container starts, since a later change could move its default route. True if it joins.
  async join(id) {
    const seen = this.network && (await read(`/containers/${id}/json`));
    if (!seen || ![JOB, PORTS].some((label) => label in seen.Config.Labels)) return false;
    if (/^(host|none|container:.*)$/.test(seen.HostConfig.NetworkMode)) return false;
    if (!(this.network in seen.NetworkSettings.Networks)) {
      await call("POST", `/networks/${this.network}/connect`, { Container: id });
    }
    return true;
  }

  // From the ports that it asked for, and those that the engine shows, until it stops.
  async forwardPorts(id) {
    const seen = await read(`/containers/${id}/json`);
    const host = seen?.NetworkSettings.Networks[this.network]?.IPAddress;
    if (!host || !(PORTS in seen.Config.Labels)) return;
    const asked = JSON.parse(seen.Config.Labels[PORTS]), servers = [];
    const close = () => servers.forEach((server) => server.close());
    call("POST", `/containers/${id}/wait`).then(close, close);
    for (const [inner, shown] of Object.entries(seen.NetworkSettings.Ports ?? {})) {
      if (!inner.endsWith("/tcp")) continue;
      const outer = [...(asked[inner] ?? []), ...(shown ?? [])].map((each) => Number(each.HostPort));
      for (const port of new Set(outer.filter(Boolean))) {
        try {
          servers.push(await forwarder(port, { host, port: parseInt(inner) }));
        } catch (error) {
          if (JOB in seen.Config.Labels) throw error; // a job's own container has the host's port
        }
      }
    }
  }
}

function forwarder(port, target) {
  const server = net.createServer({ allowHalfOpen: true }, (client) => {
    const onward = net.connect({ ...target, allowHalfOpen: true });
    client.on("error", () => onward.destroy()).pipe(onward);
    onward.on("error", () => client.destroy()).pipe(client);
  });
  return new Promise((resolve, reject) =>
    server.on("error", reject).listen(port, "127.0.0.1", () => resolve(server)));
}

const isActsJob = (seen) => JOB in seen.Config.Labels && OF_AN_ACT_RUNNER.test(seen.Name.slice(1));

module.exports = { Containers, forwarder, isActsJob };
