"""Prove that the server is a supported GitLab, and that the token can do the work."""

import re

from hostler.errors import Misconfigured, Unavailable
from hostler.forges.gitlab import wire
from hostler.forges.gitlab.api import Api
from hostler.forges.gitlab.registrations import Registrations, may_not_manage_runners

OLDEST = 16  # the first where an access token can always create runners
ROLES = {"project": 40, "group": 50}  # Maintainer and Owner


async def check(api: Api, registrations: Registrations) -> None:
    await _check_server(api)
    # Other kinds of token are not described here, and fine-grained ones have no scopes.
    token = await api.find("/personal_access_tokens/self", wire.Token, absent=(400, 403, 404))
    if token and not {"api", "granular"} & set(token.scopes):
        raise Misconfigured(
            "the token lacks the scope `api`, which creating runners and cancelling jobs need; "
            "set `token` to an access token that has it"
        )
    scope = await api.scope(fresh=True)
    user = (await api.call("GET", "/user")).parse(wire.User)
    if not user.is_admin:
        path = f"{scope.route}/members/all/{user.id}"
        member = await api.find(path, wire.Member) if scope.id else None
        if not (member and (member.member_role or member.access_level >= ROLES[scope.kind])):
            raise may_not_manage_runners(scope)
    await registrations.list_all()
    project = await api.find(scope.route, wire.Project) if scope.kind == "project" else None
    if project and (reason := scope.closed_because(project)):
        raise Misconfigured(
            f"{scope.path} {reason}, so it has no jobs; change that in its settings"
        )


async def _check_server(api: Api) -> None:
    reply = await api.call("GET", "/version", allow=(404,))
    try:
        match = re.match(r"(\d{1,4})\.\d{1,4}", reply.parse(wire.Version).version)
    except Unavailable:
        match = None
    if not match:
        raise Misconfigured(
            f"{api.url} does not answer as GitLab does; set `url` to the address of GitLab's "
            "front page, or correct `kind`"
        )
    if int(match[1]) < OLDEST:
        raise Misconfigured(
            f"GitLab {match[0]} at {api.url} is too old; upgrade it to {OLDEST} or later"
        )
