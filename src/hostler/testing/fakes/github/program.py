"""A fake Runner.Listener or Runner.Worker, depending on the name that this file is run under.

They speak the real runner's protocol and print its lines, but run only `run` steps. The file is
copied into a runner's directory, so it imports nothing of hostler's.
"""

import base64
import hashlib
import json
import os
import queue
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from typing import Any
from urllib.parse import urlencode, urlsplit

ROOT = Path(__file__).resolve().parent.parent
RESULTS = {100: "Succeeded", 102: "Failed", 103: "Canceled"}  # by the worker's exit code
SHA256_PREFIX = bytes.fromhex("3031300d060960864801650304020105000420")  # of PKCS #1
MAX_POLL_ERRORS = 10
PAUSE = 0.5  # the real one waits up to a minute after an error


def say(text: str) -> None:
    print(time.strftime("%Y-%m-%d %H:%M:%SZ:", time.gmtime()), text, flush=True)


def trace(kind: str, text: str) -> None:
    (ROOT / "_diag").mkdir(exist_ok=True)
    with (ROOT / "_diag" / f"{kind}_{os.getpid()}-utc.log").open("a") as log:
        print(text, file=log)
    if os.environ.get("ACTIONS_RUNNER_PRINT_LOG_TO_STDOUT"):
        print(f"[{kind.upper()} INFO] {text}", flush=True)


def setting(file: str) -> Any:
    return json.loads((ROOT / file).read_text())


def call(method: str, url: str, token: str, body: object = None) -> tuple[int, Any]:
    """Send a request. A string goes as a form, bytes as they are, and anything else as JSON."""
    parts, headers = urlsplit(url), {"Authorization": f"Bearer {token}"}
    if isinstance(body, str):
        headers["Content-Type"] = "application/x-www-form-urlencoded"
    data = body if isinstance(body, str | bytes | None) else json.dumps(body)
    connection = HTTPConnection(parts.netloc, timeout=100)
    try:
        connection.request(method, f"{parts.path}?{parts.query}", data, headers)
        reply = connection.getresponse()
        return reply.status, json.load(reply) if "json" in reply.getheader(
            "Content-Type", ""
        ) else {}
    except HTTPException as error:
        raise OSError(repr(error)) from None
    finally:
        connection.close()


def access_token() -> str:
    """Return a token for the broker, or "" if the registration is gone."""
    client, key = setting(".credentials")["Data"], setting(".credentials_rsaparams")
    d, modulus = (int.from_bytes(base64.b64decode(key[name])) for name in ("d", "modulus"))

    def encoded(data: bytes) -> bytes:
        return base64.urlsafe_b64encode(data).rstrip(b"=")

    parts = {"alg": "RS256"}, {"sub": client["clientId"]}
    signed = b".".join(encoded(json.dumps(part).encode()) for part in parts)
    padded = b"\1" + (b"\0" + SHA256_PREFIX + hashlib.sha256(signed).digest()).rjust(254, b"\xff")
    signature = pow(int.from_bytes(padded), d, modulus).to_bytes(256)
    form = urlencode({"client_assertion": signed + b"." + encoded(signature)})
    return str(call("POST", client["authorizationUrl"], "", form)[1].get("access_token", ""))


class Listener:
    def __init__(self) -> None:
        self.broker = setting(".runner")["ServerUrlV2"]
        self.version = (ROOT / "externals" / "version").read_text()
        self.token = ""
        self.events: queue.SimpleQueue[tuple[str, Any]] = queue.SimpleQueue()
        self.worker: subprocess.Popen[str] | None = None
        for number in (signal.SIGINT, signal.SIGTERM):
            # Like .NET, leave alone a signal that was ignored at the start.
            if signal.getsignal(number) is not signal.SIG_IGN:
                signal.signal(number, lambda *_: self.events.put(("signal", None)))

    def run(self) -> int:
        if (code := self.connect()) is not None:
            return code
        print(f"Current runner version: '{self.version}'")
        say("Listening for Jobs")
        threading.Thread(target=self.poll, daemon=True).start()
        code = self.listen()
        with suppress(OSError):
            call("DELETE", f"{self.broker}session", self.token)
        return code

    def connect(self) -> int | None:
        """Open a session, retrying for ever. Return an exit code, or None once connected."""
        said = False
        while True:
            try:
                self.token = access_token()
                if not self.token:
                    print("Failed to create a session. The runner registration has been deleted.")
                    return 1
                if call("POST", f"{self.broker}session", self.token, {})[0] == 409:
                    print("A session for this runner already exists.")
                    return 5
                return None
            except OSError as error:
                if not said:
                    say(f"Runner connect error: {error}. Retrying until reconnected.")
                said = True
            with suppress(queue.Empty):
                self.events.get(timeout=PAUSE)
                return 0

    def poll(self) -> None:
        """Pass the broker's messages to `events`, also during a job."""
        errors = 0
        while errors < MAX_POLL_ERRORS:
            try:
                url = f"{self.broker}message?runnerVersion={self.version}"
                _, message = call("GET", url, self.token)
            except OSError:
                errors += 1
                time.sleep(PAUSE)
                continue
            errors = 0
            if "errorKind" in message:
                self.events.put((message["errorKind"], message["errorMessage"]))
                return
            if message:
                self.events.put((message["messageType"], json.loads(message["body"])))
        self.events.put(("unreachable", "The broker does not answer."))

    def listen(self) -> int:
        while True:
            kind, body = self.events.get()
            if kind == "RunnerJobRequest":
                if not self.dispatch(body["runner_request_id"], body["run_service_url"]):
                    return 0
            elif kind == "JobCancellation":
                self.tell("cancel")
            else:
                break
        code = 0
        if kind == "RunnerNotFound":
            print("The runner no longer exists on the server. Cleaning up.", flush=True)
        elif body:
            print(f"An error occurred: {body}")
            wanted = os.environ.get("ACTIONS_RUNNER_RETURN_VERSION_DEPRECATED_EXIT_CODE")
            code = 2 if kind == "unreachable" else 7 if wanted else 1
        if self.worker:
            self.tell("shutdown" if kind == "signal" else "cancel")
            self.waiter.join()
        return code

    def dispatch(self, request: str, service: str) -> bool:
        """Start a worker for the job. False if it was cancelled before it could be acknowledged."""
        asked = {"runnerRequestId": request}
        if call("POST", f"{self.broker}acknowledge", self.token, asked)[0] == 404:
            return False
        status, job = call("POST", f"{service}acquirejob", self.token, {"jobMessageId": request})
        if status != 200:
            return True
        say(f"Running job: {job['jobDisplayName']}")
        trace("Runner", f"Send job request message to worker for job {request}.")
        command: list[str | Path] = [ROOT / "bin" / "Runner.Worker", "spawnclient"]
        self.worker = subprocess.Popen(command, stdin=subprocess.PIPE, text=True)
        self.tell(json.dumps(job))
        self.waiter = threading.Thread(target=self.wait, args=(self.worker, job))
        self.waiter.start()
        return True

    def tell(self, line: str) -> None:
        with suppress(OSError):
            if self.worker:
                print(line, file=self.worker.stdin, flush=True)

    def wait(self, worker: subprocess.Popen[str], job: Any) -> None:
        code = worker.wait()
        code = code if code >= 0 else 128 - code
        trace("Runner", f"Worker finished for job {job['jobId']}. Code: {code}")
        if code not in RESULTS:
            with suppress(OSError):
                Worker(job).report("Failed")
        say(f"Job {job['jobDisplayName']} completed with result: {RESULTS.get(code, 'Failed')}")
        self.events.put(("done", None))


class Worker:
    def __init__(self, job: Any) -> None:
        self.job = job
        (self.endpoint,) = job["resources"]["endpoints"]
        self.token = self.endpoint["authorization"]["parameters"]["AccessToken"]
        self.github = {pair["k"]: pair["v"] for pair in job["contextData"]["github"]["d"]}
        name = self.github["repository"].partition("/")[2]
        self.workspace = ROOT / setting(".runner")["WorkFolder"] / name / name
        self.order = ""  # the listener's
        self.process: subprocess.Popen[bytes] | None = None
        self.steps = 0

    def run(self) -> int:
        for name in ("repository", "run_id", "run_attempt"):
            os.environ[f"GITHUB_{name.upper()}"] = self.github[name]
        os.environ["RUNNER_NAME"] = setting(".runner")["AgentName"]
        self.workspace.mkdir(parents=True, exist_ok=True)
        signal.signal(signal.SIGINT, lambda *_: None)
        threading.Thread(target=self.obey, daemon=True).start()
        if (info := ROOT / ".setup_info").exists():
            self.step("printf", "%s\\n", *(each["detail"] for each in json.loads(info.read_text())))
        passed = self.hook("STARTED")
        for step in self.job["steps"]:
            script = next(i["Value"] for i in step["inputs"]["map"] if i["Key"] == "script")
            passed = passed and not self.order and self.step("sh", "-c", script)
        # A cancel leaves the steps that always run, and a shutdown none.
        passed = self.order != "shutdown" and self.hook("COMPLETED") and passed
        code = 103 if self.order == "cancel" else 100 if passed else 102
        self.report(RESULTS[code])
        return code

    def obey(self) -> None:
        while line := os.read(0, 64).decode().strip():
            self.order = line
            if self.process:
                self.process.kill()
        os._exit(1)  # the listener is dead

    def hook(self, name: str) -> bool:
        path = os.environ.get(f"ACTIONS_RUNNER_HOOK_JOB_{name}")
        return not path or (path.endswith(".sh") and self.step("bash", "-e", path))

    def step(self, *command: str) -> bool:
        """Run a step, and upload its output, which stays out of the runner's own."""
        output, ours = os.pipe()
        self.process = subprocess.Popen(
            command, cwd=self.workspace, stdin=subprocess.DEVNULL, stdout=ours, stderr=ours
        )
        os.close(ours)
        os.set_blocking(output, False)
        log, code = b"", None
        while code is None:
            with suppress(subprocess.TimeoutExpired):
                code = self.process.wait(0.05)
            with suppress(BlockingIOError):
                log += os.read(output, 1 << 20)
        self.upload(log)
        return code == 0

    def upload(self, log: bytes) -> None:
        self.steps += 1
        step = {"step_backend_id": str(self.steps)}
        receiver = self.endpoint["data"]["ResultsServiceUrl"] + "twirp/results.services.receiver"
        _, signed = call("POST", f"{receiver}.Receiver/GetStepLogsSignedBlobURL", self.token, step)
        call("PUT", signed["logs_url"], "", log)
        call("POST", f"{receiver}.Receiver/CreateStepLogsMetadata", self.token, step)

    def report(self, result: str) -> None:
        call("POST", f"{self.endpoint['url']}completejob", self.token, {"conclusion": result})


def listener() -> int:
    with suppress(FileNotFoundError):
        lines = (ROOT / ".env").read_text().splitlines()
        os.environ.update(dict(line.split("=", 1) for line in lines if "=" in line))
    if "--version" in sys.argv:
        print((ROOT / "externals" / "version").read_text())
        return 0
    trace("Runner", "Arguments parsed")
    config = os.environ.pop("ACTIONS_RUNNER_INPUT_JITCONFIG", "")
    if "--jitconfig" in sys.argv:
        config = sys.argv[sys.argv.index("--jitconfig") + 1]
    try:
        for name, content in json.loads(base64.b64decode(config)).items():
            (ROOT / name).write_bytes(base64.b64decode(content))
        return Listener().run()
    except (ValueError, OSError) as error:
        print(f"An error occurred: {error}")
        return 1


def worker() -> int:
    trace("Worker", "Waiting to receive the job message from the channel.")
    with open(0, "rb", buffering=0, closefd=False) as channel:
        return Worker(json.loads(channel.readline())).run()


if __name__ == "__main__":
    sys.exit(worker() if sys.argv[0].endswith("Worker") else listener())
