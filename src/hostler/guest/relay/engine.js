// The relay's own calls to the engine.
"use strict";
const http = require("http");

const address = new URL(process.env.DOCKER_HOST || "unix:///var/run/docker.sock");
const socketPath = address.protocol === "unix:" ? decodeURI(address.pathname) : undefined;
const engine = socketPath ? { socketPath } : { host: address.hostname, port: address.port };
const MAX_BODY = 16 << 20;

async function readAll(stream) {
  const pieces = [];
  let size = 0;
  for await (const piece of stream) {
    if ((size += piece.length) > MAX_BODY) throw new Error("the body is too large");
    pieces.push(piece);
  }
  return Buffer.concat(pieces).toString();
}

async function ask(method, path, body, signal) {
  const headers = { "content-type": "application/json" };
  const reply = await new Promise((resolve, reject) =>
    http.request({ ...engine, method, path, headers, signal, agent: false }, resolve)
      .on("error", reject).end(body && JSON.stringify(body)));
  return { status: reply.statusCode, text: await readAll(reply) };
}

// The answer's text, or null if the engine refuses.
async function call(...request) {
  const { status, text } = await ask(...request);
  return status < 300 ? text : null;
}

const read = async (path) => JSON.parse(await call("GET", path));

module.exports = { ask, call, engine, read, readAll };
