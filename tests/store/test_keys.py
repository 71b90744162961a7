"""Where the state's key lies, and where it does not."""

from contextlib import closing
from pathlib import Path

import pytest
from click.testing import CliRunner

from hostler.cli import main
from hostler.config.loading import load_server
from hostler.errors import StateError
from hostler.store import Store, copying
from hostler.store.keys import Key
from hostler.store.opening import key_of
from tests.store.support import (
    CREDENTIALS,
    KEY,
    batch,
    durable,
    key_for,
    machine,
    one_of_each,
    query,
    runner,
    sql,
)


@pytest.fixture
def config(tmp_path):
    return tmp_path / "hostler.toml"


@pytest.fixture
def state(config):
    """Runs `hostler state`, and returns what it said."""
    return lambda *words: CliRunner().invoke(main, ["-c", config, "state", *map(str, words)]).output


def opened_as_configured(config):
    server = load_server(config).server
    return closing(Store.open(server.state, server.key))


def follow_the_advice(config, said):
    line = said[said.index("state_key = ") : said.index(" to [server]")]
    config.write_text(f"{config.read_text()}{line}\n")


def test_a_given_key_is_written_nowhere_beside_an_sqlite_state(path):
    key = Key.new()
    with closing(Store.open(str(path), key)) as store:
        store.commit(batch(1.0, runner()))
    held = b"".join(file.read_bytes() for file in path.parent.iterdir() if file.is_file())
    assert key.text.encode() not in held and bytes.fromhex(key.text) not in held
    for wrong, cause in ((None, "is missing"), (Key.new(), "state_key is not the key")):
        with pytest.raises(StateError, match=cause):
            Store.open(str(path), wrong)
    with closing(Store.open(str(path), key)) as store:
        assert store.load()[0][0].credentials == CREDENTIALS


def test_a_given_key_never_silently_replaces_the_one_beside_the_state(store, path):
    store.close()
    with pytest.raises(StateError, match=f"not this state's key, which is in {path}-key"):
        Store.open(str(path), Key.new())


def test_the_key_can_be_moved_away_from_an_sqlite_state(store, path, config, state, tmp_path):
    store.commit(batch(1.0, runner()))
    store.close()
    config.write_text("[server]\n")
    follow_the_advice(config, said := state("key", tmp_path / "safe.key"))
    Path(said.rpartition("delete ")[2].strip().removesuffix(".")).unlink()
    with opened_as_configured(config) as again:
        assert (again.secret, again.load()[0][0].credentials) == (store.secret, CREDENTIALS)
    assert not Path(f"{path}-key").exists()
    assert (tmp_path / "safe.key").stat().st_mode & 0o777 == 0o600
    assert "exists already" in state("key", tmp_path / "safe.key")


@pytest.mark.slow
def test_a_released_state_that_holds_its_key_opens_whole_once_that_is_moved_out(
    url, config, state, tmp_path
):
    sql(url, Path(__file__).with_name("state_v1_postgresql.sql").read_text())
    config.write_text(f'[server]\nstate = "{url}"\n')
    with pytest.raises(StateError, match=r"needs server\.state_key"):
        Store.open(url)
    with pytest.raises(StateError, match="`hostler state key FILE` writes that out"):
        Store.open(url, Key.new())
    follow_the_advice(config, state("key", tmp_path / "safe.key"))
    with opened_as_configured(config) as store:
        records = store.load()[0]
    assert durable(records) == durable(one_of_each())
    assert [r.credentials for r in records if r.id == "r1"] == [CREDENTIALS]
    assert query(url, "SELECT key FROM leader") == [(None,)]


def test_a_backup_has_the_key_only_on_request(store, location, config, state, tmp_path):
    store.commit(batch(1.0, runner()))
    given = f'state_key = "{KEY.text}"\n' if key_for(location) else ""
    config.write_text(f'[server]\nstate = "{location}"\n{given}')
    (folder := tmp_path / "backups").mkdir()
    assert "without the key" in state("backup", folder / "a.db")
    key = key_of(location, key_for(location))
    assert [file.name for file in folder.iterdir()] == ["a.db"]
    assert key.text.encode() not in (folder / "a.db").read_bytes()
    with pytest.raises(StateError, match=r"is missing.*give it as server\.state_key"):
        Store.open(str(folder / "a.db"))
    state("backup", "--with-key", folder / "b.db")
    assert (folder / "b.db-key").read_text().strip() == key.text


def test_a_backup_with_machines_is_restored_only_with_their_key(store, location, tmp_path):
    """They have pinned the certificate that follows from it, and would be cut off."""
    store.commit(batch(1.0, machine()))
    copying.back_up(location, key_for(location), backup := tmp_path / "backup.db")
    for wrong, cause in ((None, "is missing"), (Key.new(), "state_key is not the key")):
        with pytest.raises(StateError, match=f"{cause}.*machines") as refusal:
            Store.open(str(backup), wrong)
    with closing(Store.open(str(backup), key_of(location, key_for(location)))) as restored:
        assert restored.secret == store.secret
    sql(backup, str(refusal.value).split('"')[1])
    with closing(Store.open(str(backup))) as afresh:
        assert afresh.secret != store.secret


def test_a_wrong_state_key_is_never_copied_out_as_the_states(path, tmp_path):
    Store.open(str(path), Key.new()).close()
    with pytest.raises(StateError, match="state_key is not the key"):
        copying.copy_key(str(path), Key.new(), tmp_path / "safe.key")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_key_that_an_editor_saved_beside_the_state_is_read(path, encoding):
    Path(f"{path}-key").write_text(f"{KEY.text}\r\n", encoding)
    assert key_of(str(path)).check == KEY.check
