"""An ordinary pipeline from the one line, with the real gitlab-runner and a fake GitLab."""

import re

import pytest

from tests.onboarding.support import sets
from tests.real.gitlab_site import (
    PROJECT,
    binary,
    ended,
    gitlab_site,
    printed,
    provide_images,
    publish,
)
from tests.real.host import BUSYBOX_IMAGE, GATEWAY, JOB_IMAGE, SERVICE_IMAGE
from tests.real.job_pages import page_linked_in
from tests.real.one_line import one_line
from tests.real.programs import program
from tests.support import until

BUILD = """
test "$(node answer.js)" = "node says 42"
sudo apt-get install -y ./greeting.deb && grep hello /usr/share/greeting
test ! -e deps && mkdir deps && echo kept >deps/file
echo "workspace: $PWD" | tee out
echo "format: $LOG_FORMAT"
"""
# Both jobs stay until each has reached its own service under the same name.
OWN_SERVICE = """
curl -fsS --retry 10 --retry-all-errors --retry-delay 1 http://web:8080/ | grep served
echo "web: $(getent hosts web | cut -d' ' -f1)"
until curl -fsS %s/downloads/both-are-up; do sleep 0.5; done 2>/dev/null
"""
IMAGE = "docker build -t made . && docker run --rm made cat /built | grep built"


@pytest.fixture
def runner():
    return program("gitlab-runner"), program("gitlab-runner-helper")


def bucket(gitlab):
    s3 = {"ServerAddress": gitlab.url.removeprefix("http://"), "Insecure": True}
    s3 |= {"BucketName": "cache", "BucketLocation": "x", "AccessKey": "a" * 9, "SecretKey": "b" * 9}
    return {"Type": "s3"} | {f"s3.{key}": value for key, value in s3.items()}


def ordinary_pipeline(gitlab):
    def job(name, script, tags=(), **keywords):
        return gitlab.add_job(PROJECT, tags, script, name=name, **keywords)

    cache, service = {"deps": ["deps"]}, {"web": SERVICE_IMAGE}
    job("service", OWN_SERVICE % gitlab.url, services=service)
    own_network = {"FF_NETWORK_PER_BUILD": "true"}
    job("same service", OWN_SERVICE % gitlab.url, services=service, variables=own_network)
    build = job("build", BUILD, cache=cache, artifacts=["out"], after_script="echo after")
    second = 'grep -Fx "workspace: $PWD" out && grep kept deps/file'
    job("second", second, ["ubuntu-latest"], needs=[build], cache=cache)
    job("container", 'test -f Dockerfile && test "$CI_JOB_IMAGE"', image=JOB_IMAGE)
    job("busybox", "test ! -e /etc/debian_version && test -f Dockerfile", image=BUSYBOX_IMAGE)
    job("image", IMAGE)
    return {job.name: job for job in gitlab.jobs.values()}


@pytest.mark.parametrize("flags", [(), ("--docker=host",)], ids=["no flag", "docker host"])
async def test_an_ordinary_pipeline_passes_from_the_one_line(runner, host, mirror, tmp_path, flags):
    provide_images(host, *runner)
    async with gitlab_site() as gitlab:
        pool = {"env.LOG_FORMAT": "pretty", "warm.idle_time": "0s", "max_machines": 4}
        if flags:  # a bucket of the user's own, in place of hostler's cache
            pool |= {f"forge.main.cache.{key}": value for key, value in bucket(gitlab).items()}
            pool["forge.main.docker.volumes"] = ["/certs/client"]  # the runner leaves its volumes
        settings = sets(forge=publish(mirror, runner[0]) | {"poll": "1s"}, pool=pool)
        if flags:  # by a name that only the machine is given
            by_name = {"runner_url": gitlab.url.replace(GATEWAY, "gitlab.test")}
            settings += sets(forge=by_name, provider={"extra_hosts": [f"gitlab.test:{GATEWAY}"]})
        forge = f"{gitlab.url}/{PROJECT}"
        async with one_line(host, tmp_path, forge, gitlab.token, *settings, *flags) as hostler:
            assert gitlab.runners == {}
            jobs = ordinary_pipeline(gitlab)
            both = jobs["service"], jobs["same service"]
            await until(lambda: all(address(job) or job.finished_at for job in both), timeout=200)
            gitlab.files["both-are-up"] = b""
            await ended(*jobs.values())
            failed = [name for name, job in jobs.items() if job.status != "success"]
            assert failed == ([] if flags else ["image"])
            assert flags or "Cannot connect to the Docker daemon" in jobs["image"].log
            assert address(both[0]) != address(both[1])
            for line in (f"workspace: /builds/{PROJECT}", "format: pretty", "after"):
                assert printed(jobs["build"], line)
            assert "It waited" in await page_linked_in(jobs["service"].log, "service</h1>")
            assert "Created cache" in jobs["build"].log
            await hostler.drained()
            assert hostler.warnings() == [] and gitlab.runners == {}
    assert [n for path, n in mirror.downloads.items() if path.endswith(binary())] == [1]


def address(job):
    return re.findall(r"web: ([\d.]+)$", job.log, re.MULTILINE)
