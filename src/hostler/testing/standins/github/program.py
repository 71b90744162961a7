"""Runner.Listener and Runner.Worker, by the name that this file is run under.

It is copied into a runner's directory, so it imports nothing of hostler's.
"""

import base64
import json
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

ROOT = Path(__file__).resolve().parent.parent


def say(text: str) -> None:
    print(time.strftime("%Y-%m-%d %H:%M:%SZ:", time.gmtime()), text, flush=True)


def start_log(kind: str) -> None:
    (ROOT / "_diag").mkdir(exist_ok=True)
    (ROOT / "_diag" / time.strftime(f"{kind}_%Y%m%d-%H%M%S-utc.log", time.gmtime())).touch()


class Listener:
    def __init__(self) -> None:
        self.stopping = False
        self.server = urlsplit(json.loads((ROOT / ".runner").read_text())["ServerUrl"])
        self.secret = json.loads((ROOT / ".credentials_rsaparams").read_text())["d"]
        for number in (signal.SIGINT, signal.SIGTERM):
            # Like .NET, leave alone a signal that was ignored at the start.
            if signal.getsignal(number) is not signal.SIG_IGN:
                signal.signal(number, lambda *_: setattr(self, "stopping", True))

    def call(self, name: str, **said: str) -> Any:
        connection = HTTPConnection(self.server.netloc, timeout=60)
        headers = {"Authorization": f"Bearer {self.secret}"}
        try:
            connection.request("POST", f"{self.server.path}/{name}", json.dumps(said), headers)
            return json.load(connection.getresponse())
        finally:
            connection.close()

    def listen(self) -> int:
        session = self.call("hello")
        if session["gone"]:
            print("Failed to create a session. The runner registration has been deleted.")
            return 1
        if session["conflict"]:
            print("A session for this runner already exists.")
            return 5
        version = (ROOT / "externals" / "version").read_text()
        print(f"Current runner version: '{version}'")
        say("Listening for Jobs")
        while not self.stopping:
            message = self.call("listen", version=version)
            if message.get("deprecated"):
                why = "is deprecated and cannot receive messages."
                print(f"An error occurred: Runner version v{version} {why}")
                wanted = os.environ.get("ACTIONS_RUNNER_RETURN_VERSION_DEPRECATED_EXIT_CODE")
                return 7 if wanted else 1
            if message.get("gone"):
                print("The runner no longer exists on the server. Cleaning up local configuration.")
                break
            if message:
                self.dispatch(message)
                break
        self.call("bye")
        return 0

    def dispatch(self, job: dict[str, Any]) -> None:
        say(f"Running job: {job['name']}")
        worker = subprocess.Popen([ROOT / "bin" / "Runner.Worker", "spawnclient", json.dumps(job)])
        conclusion = ""
        try:
            while not conclusion:
                with suppress(subprocess.TimeoutExpired):
                    conclusion = "failure" if worker.wait(0.2) else "success"
                if self.stopping:
                    print("The runner has received a shutdown signal.")
                    conclusion = "failure"
                elif not conclusion and self.call("renew")["cancelled"]:
                    conclusion = "cancelled"
        finally:
            worker.terminate()
            worker.wait()
        self.call("finish", conclusion=conclusion)
        result = {"success": "Succeeded", "failure": "Failed"}.get(conclusion, "Canceled")
        say(f"Job {job['name']} completed with result: {result}")


def listener() -> int:
    with suppress(FileNotFoundError):
        lines = (ROOT / ".env").read_text().splitlines()
        os.environ.update(dict(line.split("=", 1) for line in lines if "=" in line))
    start_log("Runner")
    config = os.environ.pop("ACTIONS_RUNNER_INPUT_JITCONFIG", "")
    if "--jitconfig" in sys.argv:
        config = sys.argv[sys.argv.index("--jitconfig") + 1]
    try:
        for name, content in json.loads(base64.b64decode(config)).items():
            (ROOT / name).write_bytes(base64.b64decode(content))
        return Listener().listen()
    except (ValueError, OSError, HTTPException) as error:
        # The real one would call a vanished server for ever, and outlive its test.
        print(f"An error occurred: {error}")
        return 1


def worker() -> int:
    start_log("Worker")
    job = json.loads(sys.argv[2])
    os.environ.update(
        GITHUB_REPOSITORY=job["repo"],
        GITHUB_RUN_ID=str(job["run"]),
        GITHUB_RUN_ATTEMPT=str(job["attempt"]),
        RUNNER_NAME=json.loads((ROOT / ".runner").read_text())["AgentName"],
    )
    (ROOT / "_work").mkdir(exist_ok=True)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))

    def step(*command: str) -> bool:
        # A step's output goes to GitHub, not to the runner's own.
        with (ROOT / "_diag" / "steps.log").open("ab") as log:
            process = subprocess.Popen(command, cwd=ROOT / "_work", stdout=log, stderr=log)
        try:
            return process.wait() == 0
        finally:
            process.kill()

    def hook(name: str) -> bool:
        path = os.environ.get(f"ACTIONS_RUNNER_HOOK_JOB_{name}")
        return not path or (path.endswith(".sh") and step("bash", "-e", path))

    passed = hook("STARTED") and step("sh", "-c", job["script"])
    return 0 if hook("COMPLETED") and passed else 1


if __name__ == "__main__":
    sys.exit(worker() if sys.argv[0].endswith("Worker") else listener())
