// node client.mjs LIBRARY save|restore KEY [RESTORE_KEY...]: the real client, on the folder `deps`.
const [library, verb, key, ...restoreKeys] = process.argv.slice(2);
const cache = await import(library);
const result = verb === "save"
  ? (await cache.saveCache(["deps"], key)) !== -1
  : await cache.restoreCache(["deps"], key, restoreKeys);
console.log(`\n${JSON.stringify(result ?? null)}`);
