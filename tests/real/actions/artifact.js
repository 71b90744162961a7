// Uploads one file as an artifact, or downloads it.
// The client refuses every server that it takes for GitHub Enterprise Server.
process.env.GITHUB_SERVER_URL = "https://github.com";
const { DefaultArtifactClient } = require("@actions/artifact");
const core = require("@actions/core");

async function main() {
  const client = new DefaultArtifactClient(), name = core.getInput("key");
  if (core.getInput("verb") === "upload") {
    await client.uploadArtifact(name, [core.getInput("path")], ".");
  } else {
    await client.downloadArtifact((await client.getArtifact(name)).artifact.id, { path: "." });
  }
}

main().catch(core.setFailed);
