import pytest
import yaml

from tests.onboarding.importers.test_import import run


@pytest.fixture
def imported(tmp_path):
    """Import files, given by name as text or as a list of YAML documents. Return the result."""

    def go(*documents, **files):
        for name, content in (files or {"all_yaml": documents}).items():
            text = content if isinstance(content, str) else yaml.safe_dump_all(content)
            (tmp_path / ".".join(name.rsplit("_", 1))).write_text(text)
        return run(*sorted(tmp_path.iterdir()), "--json")

    return go
