"""The stand-in runner's files, and the server's side of it. The protocol between them is ours."""

import io
import sys
import tarfile
from importlib.resources import files
from pathlib import Path

from aiohttp import web

from hostler.testing.standins.github.gate import bearer
from hostler.testing.standins.github.world import World

VERSION = "2.336.0"


def _programs(version: str) -> dict[str, str]:
    here = files(__package__)
    program = f"#!{sys.executable} -IS\n{here.joinpath('program.py').read_text()}"
    return {
        "run.sh": here.joinpath("run.sh").read_text(),
        "bin/Runner.Listener": program,
        "bin/Runner.Worker": program,
        "externals/version": version,
    }


def install_runner(directory: Path, version: str = VERSION) -> Path:
    for name, text in _programs(version).items():
        path = directory / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        path.chmod(0o755)
    return directory


def runner_archive(version: str = VERSION) -> bytes:
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        for name, text in _programs(version).items():
            entry = tarfile.TarInfo(f"./{name}")
            entry.mode, entry.size = 0o755, len(text.encode())
            archive.addfile(entry, io.BytesIO(text.encode()))
    return packed.getvalue()


class Broker:
    def __init__(self, world: World) -> None:
        self.world = world

    def routes(self) -> list[web.RouteDef]:
        return [web.post("/_broker/{call}", self.answer)]

    async def answer(self, request: web.Request) -> web.Response:
        world, call, said = self.world, request.match_info["call"], await request.json()
        runner = world.by_secret[bearer(request)]
        runner.heard_at, job = world.clock(), runner.job
        answer: dict[str, object] = {}
        if call == "hello":
            answer = {"gone": runner.id not in world.runners, "conflict": runner.online}
        elif call == "listen":
            if world.expired(said["version"]):
                answer = {"deprecated": True}
            elif job := job or world.take(runner):
                answer = {"id": job.id, "name": job.name, "script": job.script}
                answer |= {"repo": job.run.repo, "run": job.run.id, "attempt": job.attempt}
            elif runner.id not in world.runners and not world.switches.deaf_when_removed:
                answer = {"gone": True}
            else:
                await world.news(0.5)
        elif call == "renew" and job:
            runner.online = True
            answer = {"cancelled": job.cancelled_at is not None or job.status == "completed"}
        elif call == "finish" and job:
            world.finish(job, said["conclusion"])
        elif call == "bye":
            world.disconnect(runner)
        return web.json_response(answer)
