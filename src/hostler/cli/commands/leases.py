"""`hostler leases`: lists callers' leases."""

from typing import Any

import click

from hostler.cli.support.api_client import Api, api_options
from hostler.cli.support.listing import Row, list_options, show


@click.command("leases")
@api_options
@click.option("--key", metavar="PREFIX", help="Only those whose key begins with this.")
@click.option("--ended", is_flag=True, help="Also those that have ended.")
@click.option("--runners", is_flag=True, help="Also the leases of runners.")
@list_options
def command(api: Api, **options: Any) -> None:
    """List the leases of `hostler exec` and of other callers, the newest first.

    \b
    A lease's state is one of:
      reserved, waiting, held, suspended, releasing
      released, timed_out, expired, lost

    `hostler why LEASE` explains one.
    """
    show(api, "leases", options, ("lease", "state", "pool", "holder", "machine", "shape"), _cells)


def _cells(lease: Row) -> tuple[str, ...]:
    holder = f"a runner of {lease['forge']}" if lease["forge"] else lease["key"]
    return lease["id"], lease["state"], lease["pool"], holder, lease["machine"], lease["shape"]
