import json

from tests.e2e.stage import QUICK

ODD = """'single' "double" $(exit 1) `id` $HOME ${X:-y} \\n \\ %s é\U0001f600\n\n\tEND\n#x \n"""


def forge_table(standin, runner, kind="gitea", **keys):
    return {
        "kind": kind,
        "url": standin.url,
        "scope": "org:acme",
        "token": standin.token,
        "runner": runner,
        "runner_config": {"runner": {"fetch_interval": "250ms"}},
        **QUICK,
        **keys,
    }


async def passes(hostler, standin, script, **job):
    (job,) = standin.queue(run=script, **job)
    await hostler.until(lambda: job.done, "the job", timeout=300)
    assert job.status == "success", script


async def logs(hostler, *arguments):
    done = await hostler.command("logs", "--json", *arguments)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


async def first_case(hostler):
    """Once the machine has gone, and so nothing more is added."""
    (kept, *_) = await hostler.until(lambda: hostler.logged("evidence.kept"), "the evidence")
    machine = kept["machine"]
    await hostler.until(lambda: machine in [e["machine"] for e in hostler.logged("machine.gone")])
    return await logs(hostler, machine)
