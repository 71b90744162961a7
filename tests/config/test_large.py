import difflib

import pytest

from hostler.config import parse
from hostler.errors import ConfigError


@pytest.mark.slow
@pytest.mark.parametrize(("pools", "repeats"), [(1000, 1), (1, 5000)])
def test_wrong_names_among_a_thousand_are_compared_with_few_of_them(
    tmp_path, monkeypatch, pools, repeats
):
    compared, search = [], difflib.get_close_matches

    def counting(word, names, **keys):
        compared.extend(names)
        assert len(compared) < 5000
        return search(word, names, **keys)

    monkeypatch.setattr(difflib, "get_close_matches", counting)
    tables = {
        "providers": {f"provider-{n}": {"kind": "local"} for n in range(1000)},
        "pools": {f"p{n}": {"providers": [f"providr-{n}"] * repeats} for n in range(pools)},
    }
    with pytest.raises(ConfigError) as refusal:
        parse(tables, tmp_path)
    for n in range(min(pools, 200)):
        assert f'no provider "providr-{n}"; did you mean "provider-{n}"?' in str(refusal.value)
