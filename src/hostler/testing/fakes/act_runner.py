"""A fake for `gitea-runner daemon` and `forgejo-runner one-job`.

It takes their arguments and files, speaks their protocol and prints their log lines. It keeps their
quirks: it has no idle timeout, goes on when its registration is deleted, trusts a cached
`tasksVersion`, lets its config's variables override a workflow's, silently drops `services:`, and
exits 0 after a failed job. It runs `run:` steps on the host, and skips `uses:`.

Tests start hundreds of these, so it runs as a lone script and imports little.
"""

import base64
import getopt
import http.client
import json
import os
import re
import shlex
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import yaml

LEVELS = ["panic", "fatal", "error", "warn", "info", "debug", "trace"]
FLAGS = {
    "daemon": ["once", "labels="],
    "one-job": ["wait", "handle=", "url=", "uuid=", "token-url=", "label=", "fetch-interval="],
}
Json = dict[str, Any]


def runner_program(directory: Path) -> Path:
    """Write an executable for a forge's `runner` key. It needs nothing from its environment."""
    path = directory / "act_runner"
    places = [str(Path(yaml.__file__).parents[1]), str(Path(__file__).parent)]
    start = (
        f"import sys; sys.path += {places!r}; import act_runner as r; sys.exit(r.main(sys.argv))"
    )
    path.write_text(f'#!/bin/sh\nexec {shlex.join([sys.executable, "-IS", "-c", start])} "$@"\n')
    path.chmod(0o755)
    return path


class RpcError(Exception):
    pass


def rpc(address: str, method: str, body: Json, headers: dict[str, str]) -> Json:
    scheme, _, rest = address.partition("://")
    host, slash, prefix = rest.rstrip("/").partition("/")
    kind = http.client.HTTPSConnection if scheme == "https" else http.client.HTTPConnection
    connection = kind(host, timeout=60)
    path = f"{slash}{prefix}/api/actions/runner.v1.RunnerService/{method}"
    try:
        headers = {"Content-Type": "application/json", **headers}
        connection.request("POST", path, json.dumps(body), headers)
        reply = connection.getresponse()
        data: Json = json.loads(reply.read())
    except (OSError, ValueError, http.client.HTTPException) as error:
        raise RpcError(f"unavailable: {error}") from None
    finally:
        connection.close()
    if reply.status != 200:
        raise RpcError(f"{data.get('code')}: {data.get('message')}")
    return data


def seconds(duration: str) -> float:
    units = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}
    return sum(float(n) * units[unit] for n, unit in re.findall(r"([\d.]+)(ms|s|m|h)", duration))


def now() -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())


def load_yaml(text: bytes) -> Json:
    return yaml.load(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader)) or {}


class Runner:
    def __init__(self, command: str, flags: list[tuple[str, str]]) -> None:
        self.forgejo = command == "one-job"
        self.flags = dict(flags)
        file = self.flags.get("--config") or self.flags.get("-c")
        self.config = load_yaml(Path(file).read_bytes()) if file else {}
        self.settings = self.config.get("runner", {})
        self.level = self.config.get("log", {}).get("level", "info").lower().removesuffix("ing")
        saved = Path(self.settings.get("file", ".runner"))
        connections = self.config.get("server", {}).get("connections", {}) if self.forgejo else {}
        if "--url" in self.flags:
            if saved.exists() or connections:
                raise ValueError("server connection conflict between program arguments and config")
            if not self.flags["--token-url"].startswith("file:/"):
                raise ValueError("invalid `token-url`: unsupported secret URL")
            token = Path(unquote(self.flags["--token-url"][5:])).read_text().strip()
            self.saved = {"address": self.flags["--url"], "uuid": self.flags["--uuid"]}
            self.saved |= {"token": token, "name": "default"}
        elif connections:
            ((name, connection),) = connections.items()
            self.saved = {**connection, "address": connection["url"], "name": name}
        else:
            self.saved = json.loads(saved.read_text())
            if not isinstance(self.saved.get("id", 0), int):
                raise ValueError("cannot unmarshal string into Go struct field Registration.id")
        asked = self.flags.get("--labels", os.environ.get("GITEA_RUNNER_LABELS", "")).split(",")
        given = [value for flag, value in flags if flag == "--label"] if self.forgejo else asked
        self.labels = list(
            [label for label in given if label]
            or self.settings.get("labels")
            or self.saved.get("labels", ())
        )
        env_file = Path(self.settings.get("env_file", os.devnull))
        lines = env_file.read_text().split("\n") if env_file.exists() else []
        pairs = (shlex.split(line)[0].split("=", 1) for line in lines if line)
        self.envs = {**self.settings.get("envs", {}), **dict(pairs)}
        self.stopping = threading.Event()
        self.cancelled = False
        self.step: subprocess.Popen[bytes] | None = None

    def log(self, level: str, message: str) -> None:
        if LEVELS.index(level) <= LEVELS.index(self.level):
            print(f'time="{now()}" level={level} msg={json.dumps(message)}', file=sys.stderr)

    def call(self, method: str, body: Json, **headers: str) -> Json:
        identity = {"x-runner-uuid": self.saved["uuid"], "x-runner-token": self.saved["token"]}
        return rpc(self.saved["address"], method, body, {**identity, **headers})

    def serve(self) -> int:
        self.log("info", "Starting job" if self.forgejo else "Starting runner daemon")
        # To Forgejo's runner a bare label means Docker.
        if self.forgejo and any(":" not in label for label in self.labels):
            raise ValueError("daemon Docker Engine socket not found")
        names = [label.partition(":")[0] for label in self.labels]
        me = self.call("Declare", {"version": "v3.3.0", "labels": names})["runner"]
        self.log(
            "info",
            f"runner: {me['name']}, with version: {me['version']},"
            f" with labels: [{' '.join(names)}], declare successfully",
        )
        once = self.forgejo or "--once" in self.flags or self.saved.get("ephemeral")
        while task := self.fetch():
            Job(self, task, me["name"]).run()
            if once:
                return 0
        return 2 if self.forgejo and "--wait" not in self.flags else 0

    def fetch(self) -> Json | None:
        interval = self.flags.get("--fetch-interval") or self.settings.get("fetch_interval", "2s")
        version, key = "0", os.urandom(16).hex()
        while not self.stopping.is_set():
            if not self.is_healthy():
                self.stopping.wait(seconds(interval))
                continue
            method, body = "FetchTask", {"tasksVersion": version}
            if "--handle" in self.flags:
                method, body = "FetchSingleTask", {**body, "handle": self.flags["--handle"]}
            try:
                reply = self.call(
                    method, body, **{"x-runner-request-key": key} if self.forgejo else {}
                )
            except RpcError as error:
                self.log("error", f"failed to fetch task: {error}")
            else:
                if task := reply.get("task"):
                    if self.forgejo:
                        self.log("info", "single task poller successfully fetched one task")
                    return dict(task)
                key = os.urandom(16).hex()
                if not self.forgejo:
                    version = reply.get("tasksVersion", "0")
            if self.forgejo and "--wait" not in self.flags:
                break
            self.stopping.wait(seconds(interval))
        return None

    def is_healthy(self) -> bool:
        check = {} if self.forgejo else self.config.get("health_check", {})
        return not (
            check.get("enabled") and check.get("script") and subprocess.call(check["script"])
        )

    def shut_down(self, *_: object) -> None:
        patience = "0s" if self.forgejo else self.settings.get("shutdown_timeout", "0s")
        timer = threading.Timer(seconds(patience), self.cancel)
        timer.daemon = True
        timer.start()
        # A signal handler must not take the event's lock, which the main thread may hold.
        threading.Thread(target=self.stopping.set).start()

    def cancel(self) -> None:
        self.cancelled = True
        if self.step:
            self.step.kill()


class Job:
    def __init__(self, runner: Runner, task: Json, runner_name: str) -> None:
        self.runner = runner
        self.task = task
        self.workflow = load_yaml(base64.b64decode(task["workflowPayload"]))
        (self.job,) = self.workflow["jobs"].values()
        self.state: Json = {"id": task["id"], "startedAt": now(), "steps": []}
        self.rows: list[Json] = []
        self.over = threading.Event()
        context = task["context"]
        matrix = self.job.get("strategy", {}).get("matrix", {})
        self.values = {
            "github": context,
            "gitea": context,
            "matrix": {name: values[0] for name, values in matrix.items()},
            "secrets": task.get("secrets", {}),
            "vars": task.get("vars", {}),
        }
        parent = runner.config.get("host", {}).get("workdir_parent") or Path.home() / ".cache/act"
        self.workspace = Path(parent, os.urandom(8).hex(), "hostexecutor")
        self.env = {
            **os.environ,
            "RUNNER_TOOL_CACHE": str(self.workspace.parent / "tool_cache"),
            **{f"GITHUB_{k.upper()}": v for k, v in context.items() if k in _EXPORTED},
            "CI": "true",
            "GITHUB_WORKSPACE": str(self.workspace),
            "RUNNER_NAME": runner_name,
            **self.workflow.get("env", {}),
            **self.job.get("env", {}),
            **runner.envs,
        }

    def run(self) -> None:
        repo, address = self.task["context"]["repository"], self.runner.saved["address"]
        self.runner.log("info", f"task {self.task['id']} repo is {repo} {address} {address}")
        services = " ".join(f"{name}:0xc000123456" for name in self.job.get("services", ()))
        self.runner.log("debug", f"Job.Services: map[{services}]")
        self.runner.log("debug", f"Job.RawContainer: {{{4 if 'container' in self.job else 0} 0 }}")
        self.say(f"{self.runner.saved.get('name')}(version:v3.3.0) received task {self.task['id']}")
        heart = threading.Thread(target=self.beat)
        heart.start()
        self.workspace.mkdir(parents=True)
        steps = enumerate(self.job.get("steps", ()))
        passed = self.run_hook() and all(self.run_step(*step) for step in steps)
        self.over.set()
        heart.join()
        self.say("Job succeeded" if passed else "Job failed")
        self.state |= {"result": _result(passed), "stoppedAt": now()}
        logs = {"taskId": self.task["id"], "index": "0", "rows": self.rows, "noMore": True}
        for method, body in (("UpdateLog", logs), ("UpdateTask", {"state": self.state})):
            for attempt in range(6):
                if self.report(method, body):
                    break
                time.sleep(0.02 * 2**attempt)

    def run_hook(self) -> bool:
        hook = self.runner.settings.get("hooks", {}).get("job_started")
        if not hook:
            return True
        exported = self.workspace.parent / "hook-envs.txt"
        exported.touch()
        env = {**self.env, "GITHUB_ENV": str(exported)}
        done = subprocess.run([hook], env=env, capture_output=True, text=True, check=False)
        for line in done.stdout.splitlines():
            self.say(line)
        self.env |= dict(line.split("=", 1) for line in exported.read_text().splitlines())
        return done.returncode == 0

    def run_step(self, index: int, step: Json) -> bool:
        first, started, passed = len(self.rows), now(), not self.runner.cancelled
        if "run" in step and passed:
            env = {k: self.expand(v) for k, v in {**self.env, **step.get("env", {})}.items()}
            script = self.workspace.parent / f"{index}.sh"
            script.write_text(self.expand(step["run"]))
            shell = "/bin/bash" if Path("/bin/bash").exists() else "/bin/sh"
            with script.with_suffix(".log").open("w+", errors="replace") as output:
                self.runner.step = subprocess.Popen(
                    [shell, "-e", script], cwd=self.workspace, env=env, stdout=output, stderr=output
                )
                passed = self.runner.step.wait() == 0
                output.seek(0)
                for line in output:
                    self.say(line.rstrip("\n"))
        lines = {"logIndex": str(first), "logLength": str(len(self.rows) - first)}
        times = {"startedAt": started, "stoppedAt": now()}
        self.state["steps"].append({"id": str(index), "result": _result(passed), **times, **lines})
        return passed

    def expand(self, value: object) -> str:
        def look_up(match: re.Match[str]) -> str:
            return str(self.values.get(match[1], {}).get(match[2], ""))

        text = str(value).lower() if isinstance(value, bool) else str(value)
        return re.sub(r"\$\{\{\s*(\w+)\.([\w-]+)\s*\}\}", look_up, text)

    def say(self, line: str) -> None:
        self.rows.append({"time": now(), "content": line})

    def beat(self) -> None:
        interval = seconds(self.runner.settings.get("state_report_interval", "1s"))
        while not self.over.wait(interval):
            self.report("UpdateTask", {"state": self.state})

    def report(self, method: str, body: Json) -> bool:
        try:
            reply = self.runner.call(method, body)
        except RpcError as error:
            self.runner.log("warn", f"{method} error: {error}")
            return False
        if reply.get("state", {}).get("result") == "RESULT_CANCELLED":
            self.runner.cancel()
        return True


_EXPORTED = ("actor", "job", "ref", "repository", "run_attempt", "run_id", "sha", "workflow")


def _result(passed: bool) -> str:
    return "RESULT_SUCCESS" if passed else "RESULT_FAILURE"


def main(arguments: list[str]) -> int:
    try:
        command = next((word for word in arguments if word in FLAGS), None)
        if not command:
            raise ValueError("unknown command")
        flags, _ = getopt.gnu_getopt(arguments[1:], "c:", ["config=", *FLAGS[command]])
        runner = Runner(command, flags)
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, runner.shut_down)
        return runner.serve()
    except (getopt.GetoptError, OSError, ValueError, RpcError) as error:
        print(f"Error: {error}", file=sys.stderr)
        return 1
