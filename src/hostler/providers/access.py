"""Who may reach a cloud's machines by SSH, and whether jobs may use its metadata service."""

import hashlib
import re
from collections.abc import Sequence
from ipaddress import ip_network
from typing import Annotated

from pydantic import AfterValidator, Field, model_validator

from hostler.errors import Misconfigured, Refused
from hostler.providers.clouds import Names
from hostler.settings import Settings

SSH_PORT = 22
ANYWHERE = ("0.0.0.0/0", "::/0")
PRIVATE = ("10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16")


def _ranges(texts: tuple[str, ...]) -> tuple[str, ...]:
    """Return address ranges in the normal form in which clouds give them back."""
    try:
        return tuple(sorted({str(ip_network(text)) for text in texts}))
    except ValueError:
        raise ValueError(
            'must be addresses or ranges with no host bits set, such as "203.0.113.0/24"'
        ) from None


Ranges = Annotated[Names, Field(max_length=50), AfterValidator(_ranges)]


class AccessOptions(Settings):
    """A key of every cloud that hostler makes a firewall on."""

    ssh_from: Ranges | None = None
    """The addresses or ranges that may connect to port 22, in the security group or firewall that
    hostler makes. `[]` closes the port. Default: closed; if you name an SSH key, the private
    ranges, or on Hetzner every address."""

    @model_validator(mode="before")
    @classmethod
    def _no_shared_login(cls, table: object) -> object:
        for key in ("ssh_key", "ssh_user"):
            if isinstance(table, dict) and key in table:
                raise ValueError(
                    f"{key} has no effect, since each lease gets a key of its own for the pool's "
                    'user; remove it, and let callers in with ssh_from = ["YOUR_ADDRESS"]'
                )
        return table


def firewall_name(installation: str, ssh_from: Sequence[str]) -> str:
    """Return a name derived from the rules, so a firewall never changes and can be shared."""
    digest = hashlib.sha256(" ".join(sorted(ssh_from)).encode()).hexdigest()[:12]
    return f"{installation}-ssh-{digest}" if ssh_from else f"{installation}-closed"


def is_firewall_of(installation: str, name: str) -> bool:
    return bool(re.fullmatch(f"{re.escape(installation)}-(closed|ssh-[0-9a-f]{{12}})", name))


def opened(kind: str, name: str, key: str) -> Misconfigured:
    """Return the error for a firewall of hostler's to which someone has added a rule."""
    return Misconfigured(
        f'the {kind} "{name}" has an inbound rule that hostler did not add; remove the rule, '
        f"or name a {kind} of your own in `{key}`"
    )


def beside_own_rules(key: str) -> Misconfigured:
    return Misconfigured(f"`ssh_from` has no effect beside `{key}`; remove one of them")


def ssh_is_closed(pool: str, provider: str) -> Refused:
    return Refused(
        f'port 22 is closed; add ssh_from = ["YOUR_ADDRESS"] to [pools.{pool}.provider.{provider}]'
    )


def role_not_granted(source: str, pool: str, provider: str) -> Misconfigured:
    return Misconfigured(
        f"{source} would give every job a role; add to [pools.{pool}.provider.{provider}] "
        "metadata_for_jobs = true to grant it, or metadata_for_jobs = false for no role"
    )
