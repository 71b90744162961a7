// Stands between a machine's jobs and a shared Docker engine.
//
//   serve MACHINE SLOTS DIRECTORY   listen on DIRECTORY/0, DIRECTORY/1 and so on, one for each slot
//   sweep MACHINE SLOT              remove what was made through that slot's socket
//
// It labels each container, network and volume, so that what a job leaves can be told from all
// else. If the machine is itself a container, it also turns the machine's paths in bind mounts
// into the engine's. It is no guard: whoever can use an engine is root on its host.
"use strict";
const fs = require("fs"), http = require("http"), net = require("net");

const [verb, machine, number, directory] = process.argv.slice(2);
const address = new URL(process.env.DOCKER_HOST || "unix:///var/run/docker.sock");
const socketPath = address.protocol === "unix:" ? decodeURI(address.pathname) : undefined;
const engine = socketPath ? { socketPath } : { host: address.hostname, port: address.port };
const CREATE = /^(\/v[\d.]+)?\/(containers|networks|volumes)\/create(\?|$)/;
const MAX_BODY = 16 << 20;
const marks = (slot) => ({ "hostler.left-by": machine, "hostler.slot": String(slot) });
let mounts = [];

async function readAll(stream) {
  const pieces = [];
  let size = 0;
  for await (const piece of stream) {
    if ((size += piece.length) > MAX_BODY) throw new Error("the body is too large");
    pieces.push(piece);
  }
  return Buffer.concat(pieces).toString();
}

async function ask(method, path) {
  const reply = await new Promise((resolve, reject) =>
    http.request({ ...engine, method, path }, resolve).on("error", reject).end());
  const text = await readAll(reply);
  return reply.statusCode === 200 ? JSON.parse(text) : null;
}

function onHost(path, slot) {
  // A container that is given the engine goes through the relay too.
  if ([socketPath, "/var/run/docker.sock", "/run/docker.sock"].includes(path)) path = `${directory}/${slot}`;
  const mount = mounts.find((m) => `${path}/`.startsWith(`${m.Destination}/`));
  return mount ? mount.Source + path.slice(mount.Destination.length) : path;
}

function marked(text, slot) {
  const body = JSON.parse(text || "{}"), host = body.HostConfig || {};
  body.Labels = { ...body.Labels, ...marks(slot) };
  if (host.Binds) host.Binds = host.Binds.map((bind) => bind.replace(/^\/[^:]*(?=:)/, (path) => onHost(path, slot)));
  for (const mount of host.Mounts || []) if (mount.Type === "bind") mount.Source = onHost(mount.Source, slot);
  return Buffer.from(JSON.stringify(body));
}

async function forward(request, response, slot) {
  const { method, url: path, headers } = request;
  const body = method === "POST" && CREATE.test(path) && marked(await readAll(request), slot);
  if (body) {
    delete headers["transfer-encoding"];
    headers["content-length"] = body.length;
  }
  const onward = http.request({ ...engine, method, path, headers, agent: false }, (reply) => {
    response.writeHead(reply.statusCode, reply.headers).flushHeaders(); // `wait` needs them early
    reply.on("error", () => response.destroy()).pipe(response);
  });
  onward.on("error", () => response.destroy());
  response.on("close", () => onward.destroy());
  body ? onward.end(body) : request.pipe(onward);
}

// Attach, exec and BuildKit take the connection over, and may close one direction alone.
function tunnel(request, client, head) {
  const onward = net.connect({ ...engine, path: socketPath, allowHalfOpen: true });
  const lines = request.rawHeaders.map((word, n) => word + (n % 2 ? "\r\n" : ": "));
  onward.write(`${request.method} ${request.url} HTTP/1.1\r\n${lines.join("")}\r\n`);
  onward.write(head);
  client.on("error", () => onward.destroy()).pipe(onward);
  onward.on("error", () => client.destroy()).pipe(client);
}

async function serve() {
  const self = await ask("GET", `/containers/${machine}/json`);
  mounts = (self ? self.Mounts : []).sort((a, b) => b.Destination.length - a.Destination.length);
  for (let slot = 0; slot < Number(number); slot++) {
    const server = http.createServer((request, response) =>
      forward(request, response, slot).catch((error) =>
        response.writeHead(400).end(JSON.stringify({ message: error.message }))));
    server.requestTimeout = server.keepAliveTimeout = 0; // a build's context can take long
    fs.rmSync(`${directory}/${slot}`, { force: true });
    server.on("upgrade", tunnel).listen({ path: `${directory}/${slot}`, writableAll: true });
  }
}

async function sweep() {
  const label = Object.entries(marks(number)).map((pair) => pair.join("="));
  const query = `all=1&filters=${encodeURIComponent(JSON.stringify({ label }))}`;
  for (const list of ["containers/json", "networks", "volumes"]) {
    const found = (await ask("GET", `/${list}?${query}`)) || [];
    for (const each of Array.isArray(found) ? found : found.Volumes || []) {
      if ((each.Labels || {})["hostler.left-by"] !== machine) continue;
      const force = list === "containers/json" ? "?force=1&v=1" : "";
      await ask("DELETE", `/${list.split("/")[0]}/${each.Id || each.Name}${force}`);
    }
  }
}

(verb === "serve" ? serve : sweep)().catch((error) => {
  console.error(error.message);
  process.exit(1);
});
