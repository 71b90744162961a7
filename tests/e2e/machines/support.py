import asyncio
import json

from click.testing import CliRunner

from hostler.cli import main
from tests.e2e.stage import QUICK

ODD = """'single' "double" $(exit 1) `id` $HOME ${X:-y} \\n \\ %s é\U0001f600\n\n\tEND\n#x \n"""


def forge_table(fake, runner, kind="gitea", **keys):
    return {
        "kind": kind,
        "url": fake.url,
        "scope": "org:acme",
        "token": fake.token,
        "runner": runner,
        "runner_config": {"runner": {"fetch_interval": "250ms"}},
        **QUICK,
        **keys,
    }


async def passes(hostler, fake, script, **job):
    (job,) = fake.queue(run=script, **job)
    await hostler.until(lambda: job.done, "the job", timeout=300)
    assert job.status == "success", script


async def command(hostler, *arguments):
    """In this process, which saves starting one."""
    return await asyncio.to_thread(CliRunner().invoke, main, ["-c", str(hostler.path), *arguments])


async def logs(hostler, *arguments):
    done = await command(hostler, "logs", "--json", *arguments)
    assert done.exit_code == 0, done.output
    return json.loads(done.stdout)
