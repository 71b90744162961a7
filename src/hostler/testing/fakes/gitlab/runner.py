"""`gitlab-runner run-single` and `verify`, with the real one's log lines, signals and exit codes.

A script for the standard library alone; `install_runner` wraps it. The first argument is the time
between polls, which scales the real one's other waits. Both executors run the job's stages on this
host. It moves no cache or artifact, but starts itself where the real one would do so.
"""

import argparse
import json
import os
import re
import shlex
import signal
import subprocess
import sys
import tempfile
import time
import tomllib
from contextlib import suppress
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from typing import IO, Any, NoReturn
from urllib.parse import urlsplit

UNHEALTHY_POLLS = 100  # 300 s against 3 s

LOG_SETTINGS = {
    "LOG_FORMAT": ("runner", "text", "json"),
    "LOG_LEVEL": ("debug", "info", "warn", "error", "fatal", "panic"),
}
Json = dict[str, Any]


def log(message: str, level: str = "", **fields: object) -> None:
    if level or os.environ.get("LOG_LEVEL", "info") in ("info", "debug"):
        prefix = f"{level}: " if level else ""
        rest = "".join(f" {key}\x1b[0;m={value}" for key, value in fields.items())
        print(f"{prefix + message:<50}\x1b[0;m {rest}", file=sys.stderr, flush=True)


def fatal(message: str) -> NoReturn:
    log(message, "FATAL")
    sys.exit(1)


def read_arguments(arguments: list[str]) -> tuple[Json, argparse.Namespace]:
    for name, known in LOG_SETTINGS.items():
        if os.environ.get(name, known[0]) not in known:
            fatal(f"Error while setting up logging configuration: unknown {name}")
    if arguments == ["artifacts-uploader"]:
        sys.exit(0)
    if not os.environ.get("RUNNER_LIMIT", "0").isdecimal():  # one of its many flags' variables
        fatal("could not parse the value for flag limit")
    parser = argparse.ArgumentParser(prog="gitlab-runner", allow_abbrev=False)
    parser.add_argument("command", choices=["run-single", "verify"])
    parser.add_argument("-u", "--url", default=os.environ.get("CI_SERVER_URL"))
    parser.add_argument("-t", "--token", default=os.environ.get("CI_SERVER_TOKEN"))
    parser.add_argument("--executor", default=os.environ.get("RUNNER_EXECUTOR"))
    parser.add_argument("-c", "--config")
    parser.add_argument("-r", "--runner")
    parser.add_argument("--max-builds", type=int, default=0)
    parser.add_argument("--wait-timeout", type=int, default=0)
    flags = parser.parse_args(arguments)
    config = vars(flags)
    if flags.config:  # the entry then replaces every flag of a runner's own
        try:
            entries = tomllib.loads(Path(flags.config).read_text())["runners"]
        except (OSError, ValueError, KeyError) as error:
            fatal(f"Error loading config: {error}")
        config = next((one for one in entries if flags.runner in (None, one.get("name"))), {})
        if not config:
            fatal("Error loading runner by name: could not find a runner with that name")
    for key, name in (("url", "URL"), ("token", "Token"), ("executor", "Executor")):
        if not config.get(key):
            fatal(f"Missing {name}")
    if config["executor"] not in ("shell", "docker"):
        fatal(f"Unknown executor: {config['executor']}")
    return config, flags


class Runner:
    def __init__(self, config: Json, interval: float) -> None:
        self.config = config
        self.interval = interval
        self.finished = False
        self.aborted = False

    def on_signal(self, number: int, _: object) -> None:
        self.finished = True
        if self.aborted:
            fatal(f"forced exit: {number}")
        if number == signal.SIGQUIT:
            log("Requested quit, waiting for builds to finish", "WARNING")
        else:
            log(f"Requested exit: {number}", "WARNING")
            self.aborted = True

    def rest(self, polls: int) -> None:
        """Sleep for so many poll intervals.

        As in the real runner, SIGQUIT does not cut it short.
        """
        for _ in range(polls):
            if not self.aborted:
                time.sleep(self.interval)

    def call(
        self, method: str, path: str, body: bytes, headers: dict[str, str]
    ) -> tuple[int, str, bytes]:
        """Return the status (0 for a network error), the Job-Status header and the body."""
        url = urlsplit(self.config["url"])
        connection = HTTPConnection(url.netloc, timeout=60)
        try:
            connection.request(method, f"{url.path}/api/v4{path}", body, headers)
            reply = connection.getresponse()
            return reply.status, reply.getheader("Job-Status", ""), reply.read()
        except (OSError, HTTPException):
            return 0, "", b""
        finally:
            connection.close()

    def send(self, method: str, path: str, **body: object) -> tuple[int, str, bytes]:
        headers = {"Content-Type": "application/json"}
        return self.call(method, path, json.dumps(body).encode(), headers)

    def update(self, job: Json, state: str, **more: object) -> bool:
        """Report a job's state. Return False if the server has ended or cancelled the job."""
        path = f"/jobs/{job['id']}"
        status, job_status, _ = self.send("PUT", path, token=job["token"], state=state, **more)
        wanted = status != 403 and job_status not in ("canceling", "canceled", "failed")
        if not wanted:
            outcome = "forbidden" if status == 403 else "ok"
            log(f"Submitting job to coordinator... {outcome}", **{"job-status": job_status})
        return wanted

    def verify(self) -> None:
        status, _, _ = self.send("POST", "/runners/verify", token=self.config["token"])
        log("Verifying runner... " + {200: "is valid", 403: "is not valid"}.get(status, "failed"))
        if status == 403:
            fatal("Failed to verify runners")

    def poll(self) -> bool:
        """Ask once, and say whether a job was run."""
        info = {"name": "gitlab-runner", "executor": self.config["executor"]}
        status, _, body = self.send("POST", "/jobs/request", token=self.config["token"], info=info)
        if status != 201:
            if status != 204:
                log(f"Checking for jobs... {'forbidden' if status == 403 else 'failed'}", "ERROR")
            self.rest(UNHEALTHY_POLLS if status == 403 else 1)
            return False
        job = json.loads(body)
        log("Checking for jobs... received", job=job["id"])
        if not self.update(job, "running"):
            self.update(job, "failed", failure_reason="job_canceled")
            return False  # so it does not count towards --max-builds
        with tempfile.TemporaryFile("a+b", buffering=0) as output:
            Build(self, job, output).run()
        return True


class Build:
    def __init__(self, runner: Runner, job: Json, output: IO[bytes]) -> None:
        self.runner, self.config, self.job, self.output = runner, runner.config, job, output
        self.sent = 0
        self.stopped_by = ""  # a failure reason
        self.deadline = time.monotonic() + job["runner_info"]["timeout"]
        builds = self.config.get("builds_dir", f"{Path.cwd()}/builds")
        given = [entry.split("=", 1) for entry in self.config.get("environment", ())]
        given += [["CI_BUILDS_DIR", builds], *([v["key"], v["value"]] for v in job["variables"])]
        plain = dict(given)
        self.variables = {
            name: re.sub(r"\$(\$|\w+)", lambda m: "$" if m[1] == "$" else plain.get(m[1], ""), text)
            for name, text in plain.items()
        }
        usual = f"{builds}/{self.config['token'][5:14]}/0/{plain['CI_PROJECT_PATH']}"
        self.directory = self.variables.get("GIT_CLONE_PATH", usual)

    def run(self) -> None:
        code = self.stages()
        reason = self.stopped_by or ("script_failure" if code else "")
        why = "aborted: terminated" if reason == "runner_interrupted" else reason
        ending = f"Job failed: {why}" if reason else "Job succeeded"
        log(ending, job=self.job["id"])
        self.output.write(f"{ending}\n".encode())
        self.send_output()
        state = "failed" if reason else "success"
        self.runner.update(self.job, state, failure_reason=reason, exit_code=code)

    def stages(self) -> int:
        """Run the job, and return its exit code.

        The shell executor ignores `image` and `services`.
        """
        job, executor = self.job, self.config["executor"]
        if self.config.get("feature_flags", {}).get("FF_LOG_IMAGES_CONFIGURED_FOR_JOB"):
            if job["image"]:
                log("Image configured for job", image_name=job["image"]["name"])
            for service in job["services"]:
                log("Service image configured for job", image_name=service["name"])
        heading = f"  on {self.config.get('name')} glrt-0000\nUsing {executor} executor"
        if executor == "docker":
            image = (job["image"] or {}).get("name") or self.config.get("docker", {}).get("image")
            if not image:
                self.output.write(b"ERROR: no Docker image specified to run the build in\n")
                return 1
            heading += f" with image {image}"
        self.output.write(f"{heading}\n".encode())
        Path(self.directory).mkdir(parents=True, exist_ok=True)
        steps = {step["name"]: "\n".join(step["script"]) for step in job["steps"]}
        if code := self.stage(self.getting_sources()):
            return code
        code = self.stage(f"{self.config.get('pre_build_script', '')}\n{steps['script']}")
        if "after_script" in steps and self.stopped_by in ("", "job_canceled"):
            self.stage(steps["after_script"], cancellable=False)
        if job["artifacts"] and not code:
            code = self.stage(shlex.join([*sys.orig_argv[:4], "artifacts-uploader"]))
        return code

    def getting_sources(self) -> str:
        if self.variables.get("GIT_STRATEGY") == "none":
            return "true"
        clone = shlex.join(["git", "clone", "--quiet", self.job["git_info"]["repo_url"], "."])
        return f"{self.config.get('pre_get_sources_script', '')}\n{clone}"

    def stage(self, commands: str, cancellable: bool = True) -> int:
        """Run one stage. The shell executor uses a login shell, with the runner's environment."""
        shell = [self.config.get("shell", "bash")] + ["-l"] * (self.config["executor"] == "shell")
        exports = "".join(f"export {k}={shlex.quote(v)}\n" for k, v in self.variables.items())
        body = f"{exports}cd {shlex.quote(self.directory)}\n{commands}"
        with tempfile.TemporaryFile() as script:
            script.write(f"set -e\n(eval {shlex.quote(body)}) </dev/null\nexit 0\n".encode())
            script.seek(0)
            child = subprocess.Popen(
                shell, process_group=0, stdin=script, stdout=self.output, stderr=self.output
            )
        while True:
            with suppress(subprocess.TimeoutExpired):
                return child.wait(self.runner.interval)
            self.send_output()
            if reason := self.reason_to_stop(cancellable):
                self.stopped_by = reason
                os.killpg(child.pid, signal.SIGKILL)

    def reason_to_stop(self, cancellable: bool) -> str:
        if self.runner.aborted:
            return "runner_interrupted"
        if time.monotonic() > self.deadline:
            return "job_execution_timeout"
        return "job_canceled" if cancellable and not self.runner.update(self.job, "running") else ""

    def send_output(self) -> None:
        if chunk := os.pread(self.output.fileno(), 1 << 20, self.sent):
            span = f"{self.sent}-{self.sent + len(chunk) - 1}"
            headers = {"JOB-TOKEN": self.job["token"], "Content-Range": span}
            if self.runner.call("PATCH", f"/jobs/{self.job['id']}/trace", chunk, headers)[0] == 202:
                self.sent += len(chunk)


def main(interval: str, *arguments: str) -> None:
    config, flags = read_arguments(list(arguments))
    runner = Runner(config, float(interval))
    if flags.command == "verify":
        runner.verify()
        return
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGQUIT):
        signal.signal(number, runner.on_signal)
    log(f"Starting runner for {config['url']} with token {config['token'][5:14]} ...")
    builds, last_build = 0, time.monotonic()
    while not runner.finished:
        if runner.poll():
            builds, last_build = builds + 1, time.monotonic()
        if 0 < flags.max_builds <= builds:
            log("This runner has processed its build limit, so now exiting")
            break
        if 0 < flags.wait_timeout < int(time.monotonic() - last_build):
            log(f"This runner has not received a job in {flags.wait_timeout} seconds")
            break


if __name__ == "__main__":
    main(*sys.argv[1:])
