import pytest

from hostler.explain.links import is_url, parse


@pytest.mark.parametrize(
    ("url", "repo", "job", "run", "index"),
    [
        ("https://github.com/a/b/actions/runs/5/job/77?pr=3#step:2:1", "a/b", "77", "5", ""),
        ("github.com/a/b/actions/runs/5/attempts/2", "a/b", "", "5", ""),
        ("https://github.com/a/b/runs/77", "a/b", "77", "", ""),
        ("https://github.com/a/b/pull/3/checks?check_run_id=77", "a/b", "77", "", ""),
        ("https://api.github.com/repos/a/b/actions/jobs/77", "a/b", "77", "", ""),
        ("http://host:3000/git/a/b/actions/runs/5/jobs/0", "a/b", "", "5", "0"),
        ("https://codeberg.example/a/b/actions/runs/5/jobs/1/attempt/2", "a/b", "", "5", "1"),
        ("https://gitlab.example/a/sub/b/-/jobs/77/raw", "a/sub/b", "77", "", ""),
        ("HTTPS://gitlab.example/a/b/-/pipelines/5", "a/b", "", "5", ""),
    ],
)
def test_each_forges_addresses_are_understood(url, repo, job, run, index):
    link = parse(url)
    assert is_url(url) and (link.repo, link.job, link.run, link.index) == (repo, job, run, index)


def test_credentials_in_an_address_are_dropped():
    assert parse("https://me:secret@Host.example/a/b/-/jobs/1").origin == "https://host.example"
