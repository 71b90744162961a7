"""Install the fake runner in a directory, or pack it as a release."""

import io
import json
import sys
import tarfile
from importlib.resources import files
from pathlib import Path

VERSION = "2.336.0"


def _programs(version: str) -> dict[str, str]:
    here = files(__package__)
    program = f"#!{sys.executable} -IS\n{here.joinpath('program.py').read_text()}"
    targets: dict[str, object] = {f"Runner.Listener/{version}": {}}
    runtime = {"runtimeOptions": {"configProperties": {"System.GC.Concurrent": False}}}
    return {
        "bin/Runner.Listener.deps.json": json.dumps({"targets": targets}, indent=2),
        "bin/Runner.Listener.runtimeconfig.json": json.dumps(runtime, indent=2),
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
