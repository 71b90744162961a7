// Fetches the job's commit with the job's token, as actions/checkout does.
const core = require("@actions/core");
const { execFileSync } = require("child_process");

const { GITHUB_SERVER_URL, GITHUB_REPOSITORY, GITHUB_SHA, GITHUB_REF } = process.env;
const login = Buffer.from(`x-access-token:${core.getInput("token")}`).toString("base64");
const git = (...words) => execFileSync("git", words, { stdio: "inherit" });

git("config", "--global", "--add", "safe.directory", process.cwd()); // another user may own it
git("init", "--quiet");
git(
  "-c", `http.extraHeader=Authorization: Basic ${login}`,
  "fetch", "--quiet", `${GITHUB_SERVER_URL}/${GITHUB_REPOSITORY}`, GITHUB_REF,
);
git("checkout", "--quiet", GITHUB_SHA);
