"""The page in the real Chromium, with real jobs behind it."""

import re
import time

import pytest
from playwright.async_api import expect

from hostler.caching.protocol import Report, RepoUse
from hostler.core.reports import MachineRef, Usage
from hostler.errors import NoCapacity
from hostler.server.dashboard import sign_in_link
from tests.e2e.harness import TOKEN
from tests.explain.scene import READER
from tests.support import until

pytestmark = pytest.mark.slow
expect.set_options(timeout=90_000)

SCRIPT = "<script>window.owned=1</script><img src=x onerror=window.owned=1> =cmd()"

# The lowest contrast of any visible text, by WCAG's formula, and that text.
CONTRAST = """() => {
  const pen = new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });
  const brightness = (...coats) => {
    for (const coat of coats) { pen.fillStyle = coat; pen.fillRect(0, 0, 1, 1); }
    const [r, g, b] = [...pen.getImageData(0, 0, 1, 1).data].map((v) => v / 255)
      .map((v) => (v <= 0.04045 ? v / 12.92 : ((v + 0.055) / 1.055) ** 2.4));
    return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
  };
  const behind = (e) =>
    (e ? [...behind(e.parentElement), getComputedStyle(e).backgroundColor] : []);
  return [...document.querySelectorAll("body *")]
    .filter((e) => e.checkVisibility() && [...e.childNodes].some((n) => n.data?.trim()))
    .map((e) => {
      const style = getComputedStyle(e), ink = e instanceof SVGElement ? style.fill : style.color;
      const pair = [brightness(...behind(e)), brightness(...behind(e), ink)];
      return [Math.max(...pair) / Math.min(...pair), e.textContent];
    })
    .sort((a, b) => a[0] - b[0])[0];
}"""
BACKGROUND = "() => getComputedStyle(document.body).backgroundColor"
SPILLS = """() => [document.documentElement, document.getElementById("drawer")]
  .some((e) => e.scrollWidth > e.clientWidth)"""
ASK_WHILE_CLOSING = """() => {
  const ask = () => (location.hash = "why=another");
  document.addEventListener("close", ask, { capture: true, once: true });
  location.hash = "why=";
}"""
CUT = """() => [...document.querySelectorAll("#name, tbody th, tbody th *")]
  .filter((e) => e.scrollWidth > e.clientWidth + 1 || e.scrollHeight > e.clientHeight + 1)
  .map((e) => e.textContent)"""


@pytest.fixture
async def page(chromium, scene):
    """Afterwards it proves that no script failed, broke the policy or asked another host."""
    opened = await chromium.new_page(viewport={"width": 1280, "height": 900})
    opened.set_default_timeout(90_000)
    complaints, asked = [], []
    opened.on("pageerror", lambda error: complaints.append(str(error)))
    opened.on("console", lambda message: complaints.append(message.text))
    opened.on("request", lambda request: asked.append(request.url))
    yield opened
    assert [text for text in complaints if not text.startswith("Failed to load resource")] == []
    assert [
        url for url in asked if not url.removeprefix("blob:").startswith(scene.url) or TOKEN in url
    ] == []


async def enter(page, scene, place="range=5m"):
    await page.goto(f"{sign_in_link(scene.server.app, scene.url)}&{place}")
    await expect(page.locator("#report dl")).to_be_visible()


def figure(page, name):
    return page.locator("#figures .card").filter(has_text=name).locator(".big").first


async def test_shapes_in_use_are_named_and_refused_ones_share_a_notice(page, scene):
    scene.pool["shapes"] = {"ram": {"max": 1}}
    async with scene.running():
        await enter(page, scene)
        for n in range(2, 10):
            scene.gitea.queue([f"linux/ram={n}"])
        for n in range(1, 6):
            scene.gitea.queue([f"linux/ram=0.{n}"], run=scene.until_told("end"))
        lines = [re.compile(r"^1 . linux/ram=0\.\d$")] * 3 + ["2 more shapes"]
        await expect(page.locator("#pools .shape")).to_have_text(lines)
        await expect(page.locator(".problem")).to_have_count(1)
        await expect(page.locator(".problem")).to_contain_text("8 jobs, of 8 shapes, cannot start")
        await page.set_viewport_size({"width": 380, "height": 900})
        assert not await page.evaluate(SPILLS)
        scene.tell("end")


async def test_it_follows_jobs_live_and_through_a_restart(page, scene, monkeypatch):
    monkeypatch.setattr("hostler.server.dashboard.present.NOTABLE_WAIT", 0)
    scene.provider["price"], scene.pool["max_machines"] = 360, 1
    async with scene.running():
        await enter(page, scene)
        assert "ticket" not in page.url
        await expect(page.locator("#problems")).to_have_text("No problems.")
        first = await scene.busy(run=scene.until_told("first"))
        (second,) = scene.gitea.queue(
            repo="acme/api", name="deploy", run=scene.until_told("second")
        )
        await expect(page.locator("#problems")).to_contain_text("small is at its cap of 1")
        await expect(page.locator("#list tbody tr")).to_contain_text([re.compile("deploy.*1st in")])
        await expect(figure(page, "Queued")).to_have_text("1")
        await expect(figure(page, "Busy")).to_have_text("1")
        scene.tell("first")
        await scene.started(second)
        await until(lambda: time.time() > second.started_at + 0.5)  # long enough to cost something
        scene.tell("second")
        await scene.ran(first, second)
        await until(lambda: not scene.state.machines)
    await expect(page.get_by_role("alert")).to_contain_text("hostler does not answer")
    await page.get_by_role("link", name="7d").click()
    await expect(page.locator("#charts .empty")).to_have_text(["No data."] * 2)
    await page.go_back()
    async with scene.running():
        await expect(page.locator("#pulse")).to_have_text("Live")
        await page.reload()
        await expect(page.locator("#waits")).to_contain_text("2 jobs")
        assert max(filter(None, (await scene.get("dashboard/past", range="5m"))["levels"]["busy"]))
        assert (await page.locator("#demand .area.busy").bounding_box())["height"] > 20
        await page.get_by_label("First day").fill("2020-01-01")
        names = page.locator("#report tbody th")
        await expect(names).to_have_count(4)
        assert sorted(await names.all_inner_texts()) == [
            "(booting)",
            "(idle)",
            "acme/api",
            "acme/app",
        ]

        await page.get_by_role("link", name="Finished").click()
        await page.get_by_role("link", name="deploy").click()
        drawer = page.get_by_role("dialog")
        await expect(drawer).to_contain_text(re.compile("Waiting for room.*Job queued.*Job done"))
        await drawer.get_by_role("link", name="Its machine").click()
        await expect(drawer).to_contain_text(re.compile("It was removed.*Machine gone"))
        await page.go_back()
        await expect(drawer.get_by_role("heading", level=2)).to_contain_text("deploy")


async def test_the_keyboard_does_everything_and_updates_do_not_move_its_focus(page, scene):
    scene.pool["max_machines"] = 0
    async with scene.running():
        jobs = scene.gitea.queue(count=14)
        await page.goto(scene.url)
        press = page.keyboard.press
        await expect(page.get_by_label("API token")).to_be_focused()
        await page.keyboard.type("wrong\n")
        await expect(page.get_by_role("alert")).to_have_text("hostler does not know that token.")
        await press("Control+A")
        await page.keyboard.type(f"{READER}\n")
        await expect(page.locator("#list tbody tr")).to_have_count(12)
        await expect(page.get_by_role("slider")).to_have_count(2)
        assert READER not in await page.evaluate("JSON.stringify(localStorage)")

        async def tab_to(target):
            for _ in range(60):
                await press("Tab")
                if await target.evaluate("e => e === document.activeElement"):
                    return
            pytest.fail(f"Tab never reaches {target}")

        chart = page.get_by_role("slider", name="Demand and capacity")
        await tab_to(chart)
        await press("Home")
        await press("ArrowRight")
        await expect(chart).to_have_attribute("aria-valuenow", "1")
        row = page.get_by_role("link", name="build (3)")
        await tab_to(row)
        scene.gitea.cancel(jobs[0])
        await expect(page.locator(".pages")).to_contain_text("1\u201312 of 13")
        await expect(row).to_be_focused()
        await press("Enter")
        await expect(page.get_by_role("dialog")).to_contain_text("3rd in line")
        await press("Escape")
        await expect(row).to_be_focused()
        await tab_to(page.get_by_role("link", name="Next"))
        await press("Enter")
        await expect(page.locator("#list tbody th a")).to_have_text(["build (13)"])

        await press("/")
        await page.keyboard.type(f"{scene.url_of(jobs[1])}\n")
        await expect(page.get_by_role("dialog")).to_contain_text("1st in line")
        await press("Escape")
        await page.get_by_label("Filter the list").fill("BUILD (7)")
        await expect(page.locator("#list tbody th a")).to_have_text(["build (7)"])
        await page.reload()
        await expect(page.locator("#list tbody th a")).to_have_text(["build (7)"])
        await expect(page.locator("button[data-verb]")).to_have_count(0)
        await page.get_by_role("button", name="Live").click()
        scene.tables["server"]["tokens"].clear()
        await scene.reload()
        await expect(page.get_by_role("alert")).to_have_text("Your session has ended.")
        assert not re.search(r"build \(|small|acme", await page.content())


async def test_hostile_text_stays_text_and_all_is_legible_in_every_form(page, scene):
    scene.tables["pools"]["gpu"] = scene.pool | {"labels": ["gpu"]}
    async with scene.running():
        name = f"{SCRIPT} \u202e\x1b[2J {scene.gitea.token} {'w' * 300}"
        await scene.busy(name=name, workflow=SCRIPT.replace("/", ""))
        scene.box.refusal = NoCapacity(SCRIPT)
        jobs = scene.gitea.queue([SCRIPT], name=name) + scene.gitea.queue(["gpu"])
        await scene.seen(*jobs)
        await scene.problem("create/gpu/box")
        scene.state.jobs[f"main/{jobs[0].id}"].url = "javascript:window.owned=1"
        await enter(page, scene, "costs=job")
        await expect(page.locator("#list")).to_contain_text(f"{SCRIPT} \\u202e\\u001b[2J [secret]")
        await expect(page.locator("#problems li")).to_contain_text([SCRIPT, SCRIPT])
        await expect(page).to_have_title("(2) hostler")
        await page.evaluate("why => location.hash = `why=${why}`", f"main/{jobs[0].id}")
        await expect(page.locator("#drawer .legend")).to_contain_text("With no pool")
        backgrounds = set()
        for scheme, width in (("light", 1280), ("dark", 1280), ("light", 360)):
            await page.emulate_media(color_scheme=scheme)
            await page.set_viewport_size({"width": width, "height": 800})
            backgrounds.add(await page.evaluate(BACKGROUND))
            for subject in ("", f"main/{jobs[0].id}", SCRIPT):
                await page.evaluate("why => location.hash = new URLSearchParams({why})", subject)
                drawer = expect(page.get_by_role("dialog"))
                await (drawer.to_contain_text(SCRIPT) if subject else drawer.to_be_hidden())
                await expect(page.get_by_text("Loading")).to_have_count(0)
                contrast, text = await page.evaluate(CONTRAST)
                assert contrast >= 4.5, text
                assert not await page.evaluate(SPILLS)
                assert await page.locator("main img, dialog img, [href^=javascript]").count() == 1
        assert len(backgrounds) == 2 and await page.evaluate("window.owned") is None
        assert scene.gitea.token not in await page.content()
        await page.keyboard.press("Escape")
        for theme in ("auto", "light"):
            await page.get_by_role("button", name=f"Theme: {theme}").click()
        light = "rgb(245, 246, 248)"
        await page.reload()
        await expect(page.locator("body")).not_to_have_css("background-color", light)


async def test_a_jobs_details_show_what_it_used_and_that_it_ran_out_of_memory(
    page, scene, monkeypatch
):
    used = Usage(60.0, 90.0, 510 << 20, 3 << 30, 1, 512 << 20, 2.0)
    monkeypatch.setattr("hostler.guest.usage.parse", lambda words: used)
    async with scene.running():
        job = await scene.busy(name="link", run=f"{scene.until_told('end')}; exit 137")
        scene.tell("end")
        await until(lambda: job.done and not scene.state.machines)
        await enter(page, scene, "list=finished")
        await expect(page.locator("#list tbody tr")).to_contain_text("Ran out of memory.")
        await page.get_by_role("link", name="link").click()
        drawer = page.get_by_role("dialog")
        await expect(drawer).to_contain_text("It ran out of memory, at its limit of 512 MB")
        await expect(drawer.locator(".used dd")).to_have_text(
            [
                "510 MB of 512 MB at the peak; the kernel killed a process",
                "1.5 of 2 on average",
                "3 GB",
            ]
        )


async def test_a_cache_shows_by_repository_and_its_failure_is_a_problem(page, scene):
    scene.tables["caches"], scene.pool["cache"] = {"near": {"size": "50g"}}, "near"
    async with scene.running():
        await enter(page, scene)
        await expect(page.locator("#caches")).to_contain_text("0 MB of 50 GB")
        rows = (
            RepoUse("forge", "acme/app", 40, 12 * 2**30, 90, 10, 2**31, 2**36),
            RepoUse("forge", SCRIPT, 1, 900),
        )
        report = Report(True, time.time(), "the bucket ci is full", 41, 12 * 2**30, rows)
        scene.runtime.caches.reports = lambda: {"near": report}
        cells = page.locator("#caches tbody tr:first-child > *")
        await expect(cells).to_have_text(["acme/app", "90%", "2 GB", "64 GB", "12 GB"])
        await expect(page.locator("#caches tbody th").last).to_have_text(SCRIPT)
        await expect(page.locator(".problem")).to_contain_text("near: the bucket ci is full")
        await page.set_viewport_size({"width": 380, "height": 900})
        assert not await page.evaluate(SPILLS)


async def test_a_report_that_took_long_is_not_asked_for_again_soon(page, scene):
    reports = []

    async def dear(route):
        reports.append(reply := await route.fetch())
        await route.fulfill(response=reply, headers={"Server-Timing": "cpu;dur=9000"})

    await page.route("**/dashboard/report?*", dear)
    await page.clock.install()
    async with scene.running():
        await enter(page, scene)
        for _ in range(3):
            async with page.expect_response("**/dashboard/present?*"):
                await page.clock.fast_forward(10_000)
        (reply,) = reports
        assert re.fullmatch(r"cpu;dur=\d+", reply.headers["server-timing"])


async def test_an_operator_changes_nothing_until_it_is_confirmed(page, scene):
    scene.pool["warm"] = {"min_idle": 1}
    async with scene.running():
        await scene.busy()
        await page.goto(f"{scene.url}/#list=machines")
        await page.get_by_label("API token").fill(TOKEN)
        await page.get_by_role("button", name="Sign in").click()
        dialog, rows = page.get_by_role("alertdialog"), page.locator("#list tbody tr")

        async def press(where, verb, answer=None):
            await where.get_by_role("button", name=verb).click()
            await dialog.get_by_role("button", name=answer or verb).click()

        busy, idle = (rows.filter(has=page.locator(f".state.{s}")) for s in ("busy", "idle"))
        await expect(idle).to_have_count(1)
        await press(page.locator("#pools"), "Drain", "Cancel")
        await press(page.locator("#pools"), "Pause")
        await expect(page.locator("#pools .tag")).to_have_text("paused")
        await press(busy, "Remove")
        await expect(dialog).to_contain_text("has a job or a lease")
        await page.keyboard.press("Escape")
        await press(idle, "Remove")
        await expect(rows).to_have_count(1)
        await press(rows, "Drain")
        await expect(page.get_by_role("status")).to_contain_text("It waits for 1 job to finish.")
        await press(page.locator("#pools"), "Resume")
        await expect(page.get_by_role("status")).to_have_text("Pool small is active.")
        noted = scene.runtime.store.history.decisions(pool="small")
        assert [d.message.split()[:5] for d in noted if d.kind.startswith("operator.")] == [
            ["token", "admin", "asked", "to", verb]
            for verb in ("pause", "remove", "drain", "resume")
        ]
        await page.get_by_role("link", name="Removed").click()
        await expect(rows).to_contain_text("operator")
        await page.evaluate("location.hash = 'why=small'")
        await expect(page.get_by_role("dialog")).to_contain_text("small")
        await page.evaluate(ASK_WHILE_CLOSING)
        await expect(page.get_by_role("dialog")).to_contain_text("another")
        await page.goto(f"{scene.url}/#pool=gone")
        await expect(page.locator("#scope h2")).to_have_text("No such pool: gone")
        await expect(page.locator("#figures")).to_be_hidden()


async def test_every_repository_has_a_row_with_its_whole_name_and_bad_ends_look_so(page, scene):
    scene.provider["price"], scene.pool["max_machines"] = 36, 4
    scene.tables["server"]["name"] = "eu-west-ci-main"
    repos = [f"acme/customer-onboarding-service-of-the-region-{n}" for n in range(3)]
    async with scene.running():
        jobs = [
            scene.gitea.queue(repo=repo, name=f"=test {'x' * 70} ({repo[-1]})", run=run)[0]
            for repo, run in zip(repos, ("true", "exit 1"), strict=False)
        ]
        lost = await scene.busy(repo=repos[2], name="killed")
        await scene.box.delete(MachineRef(scene.state.runners[lost.runner.name].machine))
        await scene.ran(*jobs, lost)
        await enter(page, scene, "list=finished&costs=job&from=2020-01-01")
        names = page.locator("#report tbody th")
        await expect(names.filter(has_text="acme/customer")).to_have_count(3)
        for width in (1280, 390, 360):
            await page.set_viewport_size({"width": width, "height": 800})
            assert (await page.evaluate(CUT), await page.evaluate(SPILLS)) == ([], False)
            assert (await page.locator("#name").bounding_box())["height"] < 35
        for word in ("failed", "lost"):
            await page.get_by_label("Filter the list").fill(word)
            await expect(page.locator("#list .state.fault")).to_have_text([word])
        await page.get_by_label("Search the report").fill("REGION-1 test")
        await expect(names).to_have_text([f"{repos[1]} / ci.yml / {jobs[1].name}"])
        async with page.expect_download() as saved:
            await page.get_by_role("button", name="Download CSV").click()
        lines = (await (await saved.value).path()).read_text().splitlines()
        assert lines[0] == "name,jobs,seconds,cost" and len(lines) == 6
        await page.get_by_role("button", name="Sign out").click()
        assert not re.search("acme|eu-west", await page.content() + page.url)
