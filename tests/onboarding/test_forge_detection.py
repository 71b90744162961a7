import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from hostler.errors import Misconfigured
from hostler.onboarding.forge_detection import Detector, known_site, scope_by_path
from hostler.testing.fakes.forgejo import FakeForgejo
from hostler.testing.fakes.github import FakeGitHub
from hostler.testing.fakes.gitlab import FakeGitLab
from tests.services.gitea import running_gitea


async def found(address, token):
    detector = Detector(address, token)
    try:
        site = await detector.site()
        return site.kind, site.url, await detector.scopes(site)
    finally:
        await detector.close()


@pytest.mark.parametrize(
    ("address", "kind", "scope"),
    [
        ("https://github.com/acme", "github", "org:acme"),
        ("https://www.github.com/orgs/acme/people", "github", "org:acme"),
        ("https://github.com/acme/app.git", "github", "repo:acme/app"),
        ("https://github.com/acme/app/actions/runs/1", "github", "repo:acme/app"),
        ("https://big.ghe.com/enterprises/big", "github", "enterprise:big"),
        ("https://github.com", "github", ""),
        ("https://gitlab.com/groups/acme/labs/-/runners", "gitlab", "group:acme/labs"),
        ("https://gitlab.com/acme/labs/app/-/jobs", "gitlab", "project:acme/labs/app"),
    ],
)
def test_a_well_known_host_needs_no_request(address, kind, scope):
    site = known_site(address)
    assert (site.kind, scope_by_path(site)) == (kind, scope)


async def test_each_fake_is_told_from_the_others():
    async with FakeForgejo() as forgejo, FakeGitHub() as github, FakeGitLab() as gitlab:
        gitlab.project("acme/labs/app")
        for server, path, kind, scope in [
            (forgejo, "acme/app", "forgejo", "repo:acme/app"),
            (github, "acme", "github", "org:acme"),
            (gitlab, "acme/labs", "gitlab", "group:acme/labs"),
            (gitlab, "acme/labs/app", "gitlab", "project:acme/labs/app"),
        ]:
            assert await found(f"{server.url}/{path}", server.token) == (kind, server.url, [scope])
        with pytest.raises(Misconfigured, match="whose jobs should be served"):
            await found(github.url, github.token)


async def test_a_personal_account_on_github_is_asked_for_a_repository():
    async with FakeGitHub() as github:
        github.world.add_repo("mona/app")
        github.world.users.add("mona")
        with pytest.raises(Misconfigured, match=r"personal account.*/mona/REPOSITORY"):
            await found(f"{github.url}/mona", github.token)


async def test_a_forge_is_found_below_a_path_and_no_other_server_gets_the_token():
    headers = []

    async def handle(request):
        headers.append(str(request.headers))
        if request.path == "/git/api/v1/version":
            return web.json_response({"version": "1.25.5"})
        return web.Response(text="<html>Welcome</html>")

    app = web.Application()
    app.router.add_get("/{path:.*}", handle)
    async with TestServer(app) as server:
        root = str(server.make_url("/git"))
        assert await found(f"{root}/acme/app", "the-token") == ("gitea", root, ["repo:acme/app"])
        with pytest.raises(Misconfigured, match="does not answer as Gitea"):
            await found(str(server.make_url("/wiki/page")), "the-token")
    assert "the-token" not in "".join(headers)


@pytest.mark.slow
async def test_a_real_gitea_that_is_closed_to_visitors_gives_each_token_its_scopes():
    with running_gitea("[service]\nREQUIRE_SIGNIN_VIEW = true\n") as gitea:
        user, others = gitea.new_user(), gitea.new_org()
        gitea.api("POST", f"/admin/users/{user}/orgs", {"username": "owned"})
        (team,) = gitea.api("GET", f"/orgs/{others}/teams")
        members = {"name": "members", "permission": "read", "units": team["units"]}
        team = gitea.api("POST", f"/orgs/{others}/teams", members)
        gitea.api("PUT", f"/teams/{team['id']}/members/{user}")
        own = gitea.new_token("write:user", "write:organization", user=user)
        for path, token, scopes in [
            ("", gitea.token, ["instance"]),
            ("", own, ["user", "org:owned"]),
            ("/owned", own, ["org:owned"]),
            (f"/{user}", gitea.new_token("write:user", user=user), [f"user:{user}"]),
        ]:
            assert await found(gitea.url + path, token) == ("gitea", gitea.url, scopes)
        with pytest.raises(Misconfigured, match="whose jobs should be served"):
            await found(gitea.url, gitea.new_token("write:organization", user=user))
