"""A real PostgreSQL, by a name that does not pass for loopback and leads there."""

import shutil

import pytest

from hostler.errors import StateError, StateUnavailable
from hostler.store import Store, postgres_tls
from tests.server.ports import PrivateCa
from tests.store.support import KEY, sql


@pytest.mark.parametrize(
    ("given", "mode"),
    [
        ({"host": "db.example.org"}, "verify-full"),
        ({"host": "localhost,10.0.0.5"}, "verify-full"),
        ({"host": "localhost", "hostaddr": "10.0.0.5"}, "verify-full"),
        ({"service": "ci"}, "verify-full"),
        ({"host": "127.0.0.1,::1,localhost"}, None),
        ({"host": "db.example.org", "sslmode": "require"}, None),
    ],
)
def test_only_loopback_or_the_urls_own_mode_goes_unverified(given, mode, monkeypatch):
    monkeypatch.delenv("PGHOST", raising=False)
    assert postgres_tls.verification(given).get("sslmode") == mode


@pytest.mark.slow
def test_a_server_beyond_loopback_must_prove_its_name(own_postgres, tmp_path, monkeypatch):
    def refusal(url):
        with pytest.raises(StateError, match=r"add \?sslrootcert=PATH") as raised:
            Store.open(url, KEY)
        assert not isinstance(raised.value, StateUnavailable), "a replica would wait for ever"
        return str(raised.value)

    monkeypatch.setenv("PGHOSTADDR", "127.0.0.1")
    url, ca = own_postgres.url().replace("127.0.0.1", "db.invalid"), PrivateCa(tmp_path)
    assert "does not support SSL" in refusal(url)
    Store.open(f"{url}?sslmode=prefer", KEY).close()

    data = own_postgres.directory / "data"
    for name, file in zip(
        ("server.crt", "server.key"), ca.issue("db.invalid").values(), strict=True
    ):
        shutil.copy(file, data / name)
        shutil.chown(data / name, data.stat().st_uid)
        (data / name).chmod(0o600)
    sql(own_postgres.url(), "ALTER SYSTEM SET ssl = on")
    own_postgres.stop()
    own_postgres.start()
    assert "certificate verify failed" in refusal(url)
    trusting = f"{url}?sslrootcert={ca.file}"
    assert "does not match host name" in refusal(trusting.replace("db.invalid", "other.invalid"))
    Store.open(trusting, KEY).close()
    monkeypatch.setenv("SSL_CERT_FILE", str(ca.file))  # now it is among the system's
    Store.open(url, KEY).close()
