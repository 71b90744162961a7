import pytest

from hostler.core.events import SetPoolMode
from hostler.errors import ConfigError
from hostler.runtime.service import Runtime
from tests.runtime import fakes


async def problems_at_a_start(directory, **server):
    config = fakes.config(directory, server={"listen": "127.0.0.1:0", **server})
    async with Runtime.open(config) as runtime, runtime.running():
        await runtime.submit(SetPoolMode("small", "paused"))
        return runtime.installation.id, [each.message for each in runtime.problems.current()]


async def test_a_new_installation_in_the_place_of_a_lost_one_is_a_problem_for_one_run(tmp_path):
    first, problems = await problems_at_a_start(tmp_path)
    assert problems == []
    (tmp_path / "hostler.db").unlink()
    second, (problem,) = await problems_at_a_start(tmp_path)
    assert f"installation {first} ran here before, on {tmp_path}/hostler.db" in problem
    assert await problems_at_a_start(tmp_path) == (second, [])


async def test_a_mistyped_path_names_the_state_that_is_there(tmp_path):
    await problems_at_a_start(tmp_path)
    _, (problem,) = await problems_at_a_start(tmp_path, state="hostlr.db")
    assert f"there is another in {tmp_path}/hostler.db" in problem


@pytest.mark.parametrize(
    "keys", [{"data_dir": "hostler.db-data"}, {"state_key": "file:hostler.db-key"}]
)
async def test_no_new_state_is_made_with_the_key_or_data_of_one_that_was_left(tmp_path, keys):
    await problems_at_a_start(tmp_path)
    with pytest.raises(ConfigError, match=f"hostler state restore {tmp_path}/hostler.db"):
        await problems_at_a_start(tmp_path, state="new.db", **keys)
    assert not (tmp_path / "new.db").exists()
