// Gives each container that is made through the relay its machine's limits, unless it asks for less.
"use strict";

const atMost = (asked, most) => (asked > 0 && asked < most ? asked : most);
const namesRawSockets = (list) => (list ?? []).some((each) => /^(ALL|(CAP_)?NET_RAW)$/i.test(each));

// Change the body of a create. `ours` is the machine's HostConfig.
function limit(body, ours) {
  const host = (body.HostConfig ??= {});
  if (ours.NanoCpus > 0 && (host.CpuQuota || host.CpuPeriod)) {
    // The engine takes a limit in only one of the two forms.
    host.NanoCpus = Math.round((1e9 * host.CpuQuota) / (host.CpuPeriod || 100_000));
    host.CpuQuota = host.CpuPeriod = 0;
  }
  for (const key of ["Memory", "NanoCpus", "PidsLimit"]) {
    if (ours[key] > 0) host[key] = atMost(host[key], ours[key]);
  }
  if (ours.Memory > 0) {
    if (ours.MemorySwap > 0) host.MemorySwap = host.Memory + ours.MemorySwap - ours.Memory;
    if (host.MemoryReservation > host.Memory) host.MemoryReservation = host.Memory;
  }
  host.OomScoreAdj = Math.max(host.OomScoreAdj ?? 0, ours.OomScoreAdj ?? 0);
  if (ours.StorageOpt?.size) host.StorageOpt = ours.StorageOpt;
  if (ours.DeviceRequests?.length) host.DeviceRequests = ours.DeviceRequests; // its GPUs, no others
  const size = ours.LogConfig?.Type === "json-file" && ours.LogConfig.Config?.["max-size"];
  if (size && (host.LogConfig?.Type || "json-file") === "json-file") {
    host.LogConfig = { Type: "json-file", Config: { "max-size": size } };
  }
  const isSettled = host.Privileged || [ours.CapAdd, host.CapAdd, host.CapDrop].some(namesRawSockets);
  if (!isSettled) host.CapDrop = [...(host.CapDrop ?? []), "NET_RAW"];
}

module.exports = { limit };
