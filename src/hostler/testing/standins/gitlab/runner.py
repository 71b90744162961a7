"""`gitlab-runner run-single`, with the real one's loop, log lines, signals and exit codes.

A script for the standard library alone; `install_runner` wraps it. The first argument is the time
between polls, which scales the real one's other waits. Every executor runs the job in `sh`.
"""

import argparse
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
import tomllib
from contextlib import suppress
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from typing import Any, NoReturn
from urllib.parse import urlsplit

UNHEALTHY_POLLS = 100  # 300 s against 3 s


def log(message: str, level: str = "", **fields: object) -> None:
    if level or os.environ.get("LOG_LEVEL", "info") in ("info", "debug"):
        prefix = f"{level}: " if level else ""
        rest = "".join(f" {key}\x1b[0;m={value}" for key, value in fields.items())
        print(f"{prefix + message:<50}\x1b[0;m {rest}", file=sys.stderr, flush=True)


def fatal(message: str) -> NoReturn:
    log(message, "FATAL")
    sys.exit(1)


def read_arguments(arguments: list[str]) -> tuple[dict[str, Any], argparse.Namespace]:
    parser = argparse.ArgumentParser(prog="gitlab-runner", allow_abbrev=False)
    parser.add_argument("command", choices=["run-single"])
    parser.add_argument("-u", "--url", default=os.environ.get("CI_SERVER_URL"))
    parser.add_argument("-t", "--token", default=os.environ.get("CI_SERVER_TOKEN"))
    parser.add_argument("--executor", default=os.environ.get("RUNNER_EXECUTOR"))
    parser.add_argument("-c", "--config")
    parser.add_argument("-r", "--runner")
    parser.add_argument("--max-builds", type=int, default=0)
    parser.add_argument("--wait-timeout", type=int, default=0)
    flags = parser.parse_args(arguments)
    config = vars(flags)
    if flags.runner:  # the entry then replaces every flag of a runner's own
        try:
            entries = tomllib.loads(Path(flags.config).read_text())["runners"]
        except (OSError, ValueError, KeyError) as error:
            fatal(f"Error loading config: {error}")
        config = next((entry for entry in entries if entry.get("name") == flags.runner), {})
        if not config:
            fatal("Error loading runner by name: could not find a runner with that name")
    for key, name in (("url", "URL"), ("token", "Token"), ("executor", "Executor")):
        if not config.get(key):
            fatal(f"Missing {name}")
    if config["executor"] not in ("shell", "docker"):
        fatal(f"Unknown executor: {config['executor']}")
    return config, flags


class Runner:
    def __init__(self, config: dict[str, Any], interval: float) -> None:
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
        """SIGQUIT does not cut it short."""
        for _ in range(polls):
            if not self.aborted:
                time.sleep(self.interval)

    def call(
        self, method: str, path: str, body: bytes, headers: dict[str, str]
    ) -> tuple[int, str, bytes]:
        """The status (0 for a network error), the Job-Status header and the body."""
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

    def update(self, job: dict[str, Any], state: str, **more: object) -> bool:
        """False once the server no longer wants the job run."""
        path = f"/jobs/{job['id']}"
        status, job_status, _ = self.send("PUT", path, token=job["token"], state=state, **more)
        return status != 403 and job_status not in ("canceling", "canceled", "failed")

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
        code, trace = self.build(job)
        headers = {"JOB-TOKEN": job["token"], "Content-Range": f"0-{len(trace) - 1}"}
        self.call("PATCH", f"/jobs/{job['id']}/trace", trace, headers)
        if code == 0:
            self.update(job, "success")
        else:
            reason = "runner_interrupted" if self.aborted else "script_failure"
            self.update(job, "failed", failure_reason=reason, exit_code=code)
        log("Job succeeded" if code == 0 else "Job failed", job=job["id"])
        return True

    def build(self, job: dict[str, Any]) -> tuple[int, bytes]:
        executor, image = self.config["executor"], self.config.get("docker", {}).get("image")
        if executor == "docker" and not image:
            return 1, b"ERROR: Preparation failed: no Docker image specified to run the build in\n"
        heading = f"Using {executor} executor" + (f" with image {image}" if image else "")
        # As in the real shell executor, the job inherits all that the runner was given.
        environment = os.environ | {one["key"]: one["value"] for one in job["variables"]}
        script = "\n".join(line for step in job["steps"] for line in step["script"])
        with tempfile.TemporaryFile() as output:
            child = subprocess.Popen(
                ["sh", "-ec", script], env=environment, process_group=0,
                stdin=subprocess.DEVNULL, stdout=output, stderr=output,
            )  # fmt: skip
            while child.poll() is None:
                with suppress(subprocess.TimeoutExpired):
                    child.wait(self.interval)
                if child.poll() is None and (self.aborted or not self.update(job, "running")):
                    os.killpg(child.pid, signal.SIGKILL)
            output.seek(0)
            return child.returncode, f"{heading}\n".encode() + output.read()


def main(interval: str, *arguments: str) -> None:
    config, flags = read_arguments(list(arguments))
    runner = Runner(config, float(interval))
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
