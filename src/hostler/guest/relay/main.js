// Stands between a machine and a Docker engine that others use too.
//
//   serve MACHINE SLOTS DIRECTORY MODE   listen on DIRECTORY/0, DIRECTORY/1 and so on, by slot
//   sweep MACHINE SLOT                   remove what was made through that slot's sockets
//
// Each slot has a second socket, DIRECTORY/0.runner, for a runner that makes a job's containers.
// containers.js says what happens to them, and guard.js what the mode "runner" refuses.
"use strict";
const fs = require("fs"), http = require("http"), net = require("net");
const { Containers } = require("./containers.js");
const { ask, engine, readAll } = require("./engine.js");
const { guard } = require("./guard.js");

const [verb, machine, number, directory, mode] = process.argv.slice(2);
const CREATE = /^(?:\/v[\d.]+)?\/(containers|networks|volumes)\/create(?:\?|$)/;
const START = /^(?:\/v[\d.]+)?\/containers\/([^/]+)\/start(?:\?|$)/;
const marks = (slot) => ({ "hostler.left-by": machine, "hostler.slot": String(slot) });
let containers;

async function forward(request, response, client) {
  const { method, url: path, headers } = request;
  const [, kind] = (method === "POST" && CREATE.exec(path)) || [];
  const [, started] = (method === "POST" && START.exec(path)) || [];
  let body;
  if (kind) {
    const wanted = JSON.parse((await readAll(request)) || "{}");
    wanted.Labels = { ...wanted.Labels, ...client.marks };
    if (kind === "containers" && mode === "runner") await guard(wanted, containers.machine);
    if (kind === "containers") containers.adapt(wanted, client);
    body = Buffer.from(JSON.stringify(wanted));
    delete headers["transfer-encoding"];
    headers["content-length"] = body.length;
  }
  const ofJob = started && (await containers.join(started));
  // Told to close, the engine may do so before the request's end is sent, and its answer is lost.
  headers.connection = "keep-alive";
  const onward = http.request({ ...engine, method, path, headers, agent: false });
  response.on("close", () => onward.destroy());
  body ? onward.end(body) : request.pipe(onward);
  const reply = await new Promise((resolve, reject) =>
    onward.on("response", resolve).on("error", reject));
  reply.on("error", () => response.destroy());
  if (ofJob && reply.statusCode === 204) await containers.forwardPorts(started);
  response.writeHead(reply.statusCode, reply.headers).flushHeaders(); // `wait` needs them early
  reply.pipe(response);
}

// Attach, exec and BuildKit take the connection over, and may close one direction alone.
function tunnel(request, client, head) {
  const onward = net.connect({ ...engine, path: engine.socketPath, allowHalfOpen: true });
  const lines = request.rawHeaders.map((word, n) => word + (n % 2 ? "\r\n" : ": "));
  onward.write(`${request.method} ${request.url} HTTP/1.1\r\n${lines.join("")}\r\n`);
  onward.write(head);
  client.on("error", () => onward.destroy()).pipe(onward);
  onward.on("error", () => client.end()).pipe(client);
}

function listen(path, client) {
  const server = http.createServer((request, response) =>
    forward(request, response, client).catch((error) => {
      response.writeHead(400, { "content-type": "application/json" });
      response.end(JSON.stringify({ message: `hostler: ${error.message}` }));
    }));
  // A build's context can take long, and a client keeps a connection for as long as it likes.
  server.requestTimeout = server.keepAliveTimeout = server.headersTimeout = 0;
  fs.rmSync(path, { force: true });
  server.on("upgrade", tunnel).listen({ path, writableAll: true });
}

async function serve() {
  containers = new Containers(await ask("GET", `/containers/${machine}/json`));
  const jobsOnMachine = mode === "host";
  for (let slot = 0; slot < Number(number); slot++) {
    const client = { marks: marks(slot), socket: `${directory}/${slot}`, jobsOnMachine };
    listen(`${client.socket}.runner`, { ...client, isRunner: true });
    listen(client.socket, { ...client, isRunner: !jobsOnMachine });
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
