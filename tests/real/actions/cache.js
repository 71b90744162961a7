// Saves or restores one folder, and fails if that does not work.
const cache = require("@actions/cache");
const core = require("@actions/core");

async function main() {
  const paths = [core.getInput("path")], key = core.getInput("key");
  const worked = core.getInput("verb") === "save"
    ? (await cache.saveCache(paths, key)) !== -1
    : await cache.restoreCache(paths, key);
  if (!worked) throw new Error(`cannot ${core.getInput("verb")} the cache ${key}`);
}

main().catch(core.setFailed);
