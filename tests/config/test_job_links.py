import pytest

from hostler.config import job_links
from hostler.config.server import ServerConfig

FAR, NEAR = "https://git.example.org", "http://127.0.0.1:3000"


@pytest.mark.parametrize(
    ("server", "forge", "origin"),
    [
        ({"url": "https://ci.example.org/hostler"}, FAR, "https://ci.example.org/hostler"),
        ({"url": "https://10.0.0.5:8470", "listen": ":8470"}, FAR, "http://10.0.0.5:8470"),
        ({"listen": "10.0.0.5:8470"}, FAR, "http://10.0.0.5:8470"),
        ({"public_url": "https://ci.example.org/"}, FAR, "https://ci.example.org"),
        ({"listen": "172.17.0.1:8470"}, NEAR, "http://172.17.0.1:8470"),
        (
            {"url": "https://host.docker.internal:8470", "listen": ":8470"},
            NEAR,
            "http://localhost:8470",
        ),
        ({}, NEAR, "http://127.0.0.1:8470"),
        ({}, FAR, ""),
        ({"listen": ":8470"}, FAR, ""),
        ({"listen": "172.17.0.1:8470"}, FAR, ""),
        ({"url": "https://hostler.ci.svc:8470", "listen": ":8470"}, FAR, ""),
        ({"url": "https://hostler:8470", "listen": ":8470"}, FAR, ""),
        ({"url": "https://ci.example.org", "public_url": False}, FAR, ""),
    ],
)
def test_a_link_has_an_address_that_a_browser_can_reach_or_there_is_none(
    server, forge, origin, tmp_path
):
    config = ServerConfig.model_validate(server, context={"base_dir": tmp_path})
    assert job_links.origin(config, forge) == origin
