// With docker = "runner", refuses a container that would give its job the host or a neighbour.
//
// Only the runner calls the engine, but a workflow chooses its containers' options, and runners
// differ in which of those they pass on.
"use strict";
const { call, read } = require("./engine.js");

const OWNER = "hostler.left-by";
const REFUSED = [
  "CapAdd", "Cgroup", "CgroupParent", "DeviceCgroupRules", "DeviceRequests", "Devices", "PidMode",
  "Privileged", "Runtime", "SecurityOpt", "Sysctls", "UTSMode", "UsernsMode", "VolumeDriver",
];
const HOSTLERS_OWN = ["/hostler", "/hostler-runners", "/var/run/docker.sock"];

const isSet = (value) => (value && typeof value === "object" ? Object.keys(value).length : value);

function refuse(what) {
  throw new Error(`a job may not have ${what} in a pool with docker = "runner"`);
}

// Throws unless the body of a create is allowed.
async function guard(body, machine) {
  const host = (body.HostConfig ??= {});
  for (const key of REFUSED) if (isSet(host[key])) refuse(key);
  if (host.OomKillDisable) refuse("OomKillDisable");
  for (const key of ["MaskedPaths", "ReadonlyPaths"]) if (host[key]) refuse(key);
  for (const key of ["CgroupnsMode", "IpcMode"]) {
    if (/^(host|container:)/.test(host[key])) refuse(`${key} ${host[key]}`);
  }
  if (!["", "json-file", "local"].includes(host.LogConfig?.Type ?? "")) refuse("a log driver");
  const isOurs = (labels) => labels?.[OWNER] === body.Labels[OWNER];
  await guardNeighbours(body, machine, isOurs);
  await guardMounts(body, machine, isOurs);
}

async function guardNeighbours({ HostConfig: host, NetworkingConfig }, machine, isOurs) {
  const names = [...(host.VolumesFrom ?? []), ...(host.Links ?? [])].map((n) => n.split(":")[0]);
  const open = ["", "default", "none", ...Object.keys(machine.NetworkSettings.Networks ?? {})];
  for (const network of [host.NetworkMode ?? "", ...Object.keys(NetworkingConfig?.EndpointsConfig ?? {})]) {
    if (network.startsWith("container:")) names.push(network.slice("container:".length));
    else if (!open.includes(network)) {
      const seen = await read(`/networks/${encodeURIComponent(network)}`);
      if (!isOurs(seen?.Labels)) refuse(`the network ${network}`);
    }
  }
  for (const name of names) {
    const seen = await read(`/containers/${encodeURIComponent(name.replace(/^\//, ""))}/json`);
    if (!isOurs(seen?.Config.Labels)) refuse(`the container ${name}`);
  }
}

// Open to it are its own volumes, the pool's CA bundle, and what the operator gave the machine.
async function guardMounts({ HostConfig: host, Labels }, machine, isOurs) {
  // Older runners give this one to every job, which could then change another's tools.
  for (const mount of host.Mounts ?? []) if (mount.Source === "act-toolcache") mount.Source = "";
  const given = machine.Mounts.filter((each) => !HOSTLERS_OWN.includes(each.Destination));
  const binds = (host.Binds ?? []).filter((bind) => bind.includes(":")).map((bind) => {
    const [Source, , flags = ""] = bind.split(":");
    return { Source, ReadOnly: flags.split(",").includes("ro") };
  });
  for (const { Source, ReadOnly, Type, VolumeOptions } of [...binds, ...(host.Mounts ?? [])]) {
    if (isSet(VolumeOptions?.DriverConfig?.Options)) refuse("a volume with driver options");
    if (!Source || (Source === process.env.HOSTLER_CA_BUNDLE && ReadOnly)) continue;
    const isPath = Type === "bind" || Source.startsWith("/");
    const same = (each) => (isPath ? each.Destination : each.Name) === Source;
    if (given.some((each) => same(each) && (each.RW || ReadOnly))) continue;
    if (isPath) refuse(`the host's ${Source}`);
    const seen = await read(`/volumes/${encodeURIComponent(Source)}`);
    if (seen ? !isOurs(seen.Labels) : Source.startsWith("hostler-")) refuse(`the volume ${Source}`);
    if (!seen) await call("POST", "/volumes/create", { Name: Source, Labels });
  }
}

module.exports = { guard };
