"""Containers from Debian's own packages. Only in them do the recipe and the user set-up run."""

import shutil
from dataclasses import dataclass
from pathlib import Path

from click.testing import CliRunner

from hostler.cli import main
from hostler.testing.fakes import act_runner
from tests.services.engines import Engine
from tests.support import TOOLS, need

STOCK, BAKED = "localhost/debian:stock", "localhost/debian:baked"
RUNNER = "/opt/fake/runner"
BAKERS_CONFIG = """
server = { url = "https://hostler.invalid:8470", listen = ":8470" }
providers.box.kind = "docker"
pools.small = { user = "garm", sudo = true, recipe_mirror = "http://127.0.0.1:9" }
"""


@dataclass(frozen=True)
class Ran:
    container: str
    code: int
    output: str


@dataclass(frozen=True)
class Debian:
    engine: Engine
    fake: Path

    @classmethod
    def on(cls, engine, directory):
        tar = TOOLS / "debian.tar"
        need(tar.exists(), "Debian's root file system (scripts/services/debian.sh)")
        engine.call("POST", f"/images/create?fromSrc=-&repo={STOCK}", tar.read_bytes())
        shutil.copy(act_runner.__file__, directory)
        shutil.copy(Path(__file__).with_name("runner.py"), directory / "runner")
        for path in (directory, *directory.iterdir()):
            path.chmod(0o755)
        return cls(engine, directory)

    def provider(self, image=BAKED, **keys):
        volumes = [f"{self.fake}:/opt/fake:ro"]
        return (
            self.engine.provider_config() | {"image": image, "volumes": volumes, "env": {}} | keys
        )

    def run(self, image, script, network="host"):
        body = {
            "Image": image,
            "Cmd": ["/bin/sh", "-c", script],
            "Tty": True,
            "HostConfig": {"NetworkMode": network, "Binds": [f"{self.fake}:/opt/fake:ro"]},
        }
        path = f"/containers/{self.engine.call('POST', '/containers/create', body)['Id']}"
        self.engine.call("POST", f"{path}/start")
        while True:  # each call gives up after two minutes
            try:
                code = self.engine.call("POST", f"{path}/wait")["StatusCode"]
            except TimeoutError:
                continue
            output = str(self.engine.call("GET", f"{path}/logs?stdout=1&stderr=1"))
            return Ran(path.rpartition("/")[2], code, output.replace("\r", ""))

    def bake(self):
        """For a user like GARM's, so that the jobs' own is added at boot."""
        ran = self.run(STOCK, f"({self.recipe}) && apt-get clean && rm -r /var/lib/apt/lists")
        assert ran.code == 0, ran.output
        self.engine.call("POST", f"/commit?container={ran.container}&repo={BAKED}", {"Tty": False})
        self.engine.call("DELETE", f"/containers/{ran.container}")
        return ran

    @property
    def recipe(self):
        (config := self.fake / "hostler.toml").write_text(BAKERS_CONFIG)
        printed = CliRunner().invoke(main, ["recipe", "-c", str(config), "--pool", "small"])
        assert printed.exit_code == 0, printed.output
        return printed.stdout
