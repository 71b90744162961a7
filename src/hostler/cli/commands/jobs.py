"""`hostler jobs`: lists the jobs that wait, run or have ended."""

from typing import Any

import click

from hostler.cli.support.api_client import Api, api_options
from hostler.cli.support.listing import Row, list_options, show


@click.command("jobs")
@api_options
@click.option("--repo", metavar="OWNER/NAME", help="Only this repository's. * matches any text.")
@click.option("--label", multiple=True, metavar="A,B", help="Only those that have these labels.")
@list_options
def command(api: Api, **options: Any) -> None:
    """List the jobs that wait or run, and then those that have ended, the newest first.

    \b
    A job's state is one of:
      queued, no_pool (no pool fits), elsewhere (other runners serve it), blocked
      running
      succeeded, failed, cancelled, stopped (by hostler), lost (with its machine), ended

    `hostler why JOB` explains one.
    """
    show(api, "jobs", options, ("job", "state", "pool", "repository", "name", "labels"), _cells)


def _cells(job: Row) -> tuple[str, ...]:
    name = " / ".join(filter(None, (job["workflow"], job["name"])))
    return job["id"], job["state"], job["pool"], job["repo"], name, ",".join(job["labels"])
