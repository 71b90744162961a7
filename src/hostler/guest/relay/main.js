// The relay: a proxy between a machine and a Docker engine that other machines use too.
//
//   serve MACHINE SLOTS DIRECTORY MODE COUNTS   listen on DIRECTORY/0, DIRECTORY/1 and so on, by slot
//   clean MACHINE SLOT                          remove what was made through that slot's sockets
//
// containers.js and limits.js say what happens to containers, and guard.js what "runner" refuses.
// usage.js measures them, in the files COUNTS.0, COUNTS.1 and so on. networks.js makes networks.
"use strict";
const fs = require("fs"), http = require("http"), net = require("net");
const { Containers } = require("./containers.js");
const { ask, call, engine, read, readAll } = require("./engine.js");
const { guard } = require("./guard.js");
const { limit } = require("./limits.js");
const loopback = require("./loopback.js");
const { holdTogether, lastWords } = require("./memory.js");
const networks = require("./networks.js");
const usage = require("./usage.js");

const [verb, machine, number, directory, mode, counts] = process.argv.slice(2);
const CREATE = /^(?:\/v[\d.]+)?\/(containers|networks|volumes)\/create(?:\?|$)/;
const START = /^(?:\/v[\d.]+)?\/containers\/([^/]+)\/start(?:\?|$)/;
const END = /^(?:POST|DELETE) (?:\/v[\d.]+)?\/containers\/([^/?]+)(?:\/stop|\/kill)?(?:\?|$)/;
const INFO = /^GET (?:\/v[\d.]+)?\/info$/;
const INFO_AGE = 10_000;
const marks = (slot) => ({ "hostler.left-by": machine, "hostler.slot": String(slot) });
let containers;
const infos = new Map(); // the engine's recent answers, by path

async function forward(request, response, client) {
  const { method, url: path, headers } = request;
  if (mode === "runner" && INFO.test(`${method} ${path}`)) return answer(response, await info(path));
  const [, kind] = (method === "POST" && CREATE.exec(path)) || [];
  const [, started] = (method === "POST" && START.exec(path)) || [];
  const gone = new AbortController();
  response.on("close", () => gone.abort());
  let body;
  if (kind) {
    const wanted = JSON.parse((await readAll(request)) || "{}");
    wanted.Labels = { ...wanted.Labels, ...client.marks };
    if (kind === "networks") {
      const mayDefer = mode === "runner" && containers.replacesDefault;
      return answer(response, await networks.create(path, wanted, gone.signal, mayDefer));
    }
    if (kind === "containers") {
      await networks.provide(wanted, gone.signal);
      containers.place(wanted);
      if (mode === "runner") await guard(wanted, containers.machine);
      containers.adapt(wanted, new URLSearchParams(path.split("?")[1]).get("name") ?? "", client);
      if (containers.machine) limit(wanted, containers.machine.HostConfig);
    }
    body = Buffer.from(JSON.stringify(wanted));
    delete headers["transfer-encoding"];
    headers["content-length"] = body.length;
  }
  const ofJob = started && (await containers.join(started));
  const measure = started && (await usage.starting(started, client));
  const [, ended] = END.exec(`${method} ${path}`) ?? [];
  if (ended && !kind) await usage.ending(ended, client);
  // Told to close, the engine may do so before the request's end is sent, and its answer is lost.
  headers.connection = "keep-alive";
  const reply = await new Promise((resolve, reject) => {
    const options = { ...engine, method, path, headers, agent: false, signal: gone.signal };
    const onward = http.request(options, resolve).on("error", reject);
    body ? onward.end(body) : request.pipe(onward);
  });
  reply.on("error", () => response.destroy());
  if (started) measure();
  if (started && containers.machine) holdTogether(machine, containers.machine.HostConfig);
  if (ofJob && reply.statusCode === 204) {
    await containers.forwardPorts(started);
    await loopback.beside(started, containers.machine, client.marks);
  }
  response.writeHead(reply.statusCode, reply.headers).flushHeaders(); // `wait` needs them early
  reply.pipe(response);
}

// A runner asks for this at every step, and the engine starts three programs to answer.
async function info(path) {
  if (infos.has(path)) return infos.get(path);
  const said = await ask("GET", path);
  if (said.status !== 200) return said;
  infos.set(path, said);
  setTimeout(() => infos.delete(path), INFO_AGE);
  return said;
}

function answer(response, { status, text }) {
  response.writeHead(status, { "content-type": "application/json" }).end(text);
}

// Attach, exec and BuildKit take the connection over, and may close one direction alone.
function tunnel(request, client, head) {
  const onward = net.connect({ ...engine, path: engine.socketPath, allowHalfOpen: true });
  const lines = request.rawHeaders.map((word, n) => word + (n % 2 ? "\r\n" : ": "));
  onward.write(`${request.method} ${request.url} HTTP/1.1\r\n${lines.join("")}\r\n`);
  onward.write(head);
  client.on("error", () => onward.destroy()).pipe(onward);
  const words = lastWords(request.url);
  onward.on("error", () => client.end()).pipe(client, { end: false });
  onward.on("end", async () => client.end(await words().catch(() => "")));
}

function listen(client) {
  const server = http.createServer((request, response) =>
    forward(request, response, client).catch((error) =>
      answer(response, { status: 400, text: JSON.stringify({ message: `hostler: ${error.message}` }) })));
  // A build's context can take long, and a client keeps a connection for as long as it likes.
  server.requestTimeout = server.keepAliveTimeout = server.headersTimeout = 0;
  fs.rmSync(client.socket, { force: true });
  server.on("upgrade", tunnel).listen({ path: client.socket, writableAll: true });
}

async function serve() {
  containers = new Containers(await read(`/containers/${machine}/json`));
  if (containers.network) await loopback.onMachine(containers.machine);
  const jobsOnMachine = mode === "host";
  for (let slot = 0; slot < Number(number); slot++) {
    const files = { socket: `${directory}/${slot}`, countFile: `${counts}.${slot}` };
    listen({ slot, marks: marks(slot), jobsOnMachine, ...files });
  }
}

async function clean() {
  const label = Object.entries(marks(number)).map((pair) => pair.join("="));
  const query = `all=1&filters=${encodeURIComponent(JSON.stringify({ label }))}`;
  for (const list of ["containers/json", "networks", "volumes"]) {
    const found = (await read(`/${list}?${query}`)) || [];
    for (const each of Array.isArray(found) ? found : found.Volumes || []) {
      if ((each.Labels || {})["hostler.left-by"] !== machine) continue;
      const force = list === "containers/json" ? "?force=1&v=1" : "";
      await call("DELETE", `/${list.split("/")[0]}/${each.Id || each.Name}${force}`);
    }
  }
}

(verb === "serve" ? serve : clean)().catch((error) => {
  console.error(error.message);
  process.exit(1);
});
