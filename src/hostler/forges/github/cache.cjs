// Points an action at hostler's cache. Node loads it first, as cache.sh arranges.
// The runner sets an action's cache URLs last of all, so no variable of ours could do this.
// A step may bring any version of Node, so the syntax is old.
var fs = require("fs"), env = process.env;

// The action's children inherit the result, and need no preload.
if (/\/\.hostler\/cache\.cjs"$/.test(env.NODE_OPTIONS)) {
  if (env.HOSTLER_OWN_NODE_OPTIONS) env.NODE_OPTIONS = env.HOSTLER_OWN_NODE_OPTIONS;
  else delete env.NODE_OPTIONS;
  try {
    var parent = fs.readFileSync("/proc/" + process.ppid + "/comm", "utf8");
    if (env.ACTIONS_RUNTIME_TOKEN && parent === "Runner.Worker\n") redirect();
  } catch (error) {
    // The action keeps GitHub's cache.
  }
}

function redirect() {
  var url = fs.readFileSync(__dirname + "/cache_url", "utf8");
  // On both streams, since the runner reads them in no fixed order.
  var mask = "::add-mask::" + url.split("/").slice(-2)[0] + "\n";
  fs.writeSync(1, mask);
  fs.writeSync(2, mask);
  // Version 2 of the protocol shares its URL with artifacts, which must not depend on hostler.
  delete env.ACTIONS_CACHE_SERVICE_V2;
  env.ACTIONS_CACHE_URL = url;
}
