import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from hostler.settings import Duration, FilePath, Secret, Settings, Size, Url


class Sample(Settings):
    duration: Duration | None = None
    size: Size | None = None
    url: Url | None = None
    secret: Secret | None = None
    path: FilePath | None = None
    names: list[str] | None = None


def read(key, value, base_dir="."):
    return getattr(Sample.model_validate({key: value}, context={"base_dir": base_dir}), key)


DURATIONS = {
    "90s": 90, "1h30m": 5400, "1.5h": 5400, "500ms": 0.5, "1d": 86400, "5 min": 300, 45: 45,
    "45": 45, 0.25: 0.25, " 2H ": 7200, "1 hour, 30 minutes": 5400, "1h 1s": 3601, "0": 0,
    "2 weeks": 1209600, "6h0m0s": 21600,
}  # fmt: skip
SIZES = {"512MiB": 2**29, "2g": 2**31, "1.5 GB": 3 * 2**29, "4Gi": 2**32, 100: 100, "7b": 7}


@pytest.mark.parametrize(("text", "seconds"), DURATIONS.items())
def test_durations_read_as_go_and_people_write_them(text, seconds):
    assert read("duration", text) == seconds


@pytest.mark.parametrize(
    "text",
    ["-1s", -1, "", "h", "1h30", "1,5h", "1 5m", "1:30", "3 months", "1h-5m", True, 1e99, "nan"],
)
def test_a_duration_that_is_negative_or_unclear_is_refused(text):
    with pytest.raises(ValidationError):
        read("duration", text)


@pytest.mark.parametrize(("text", "size"), SIZES.items())
def test_sizes_are_powers_of_1024(text, size):
    assert read("size", text) == size


def test_a_url_loses_its_trailing_slash_and_the_case_of_its_host():
    assert read("url", " HTTPS://Git.Example.org/Sub/ ") == "https://git.example.org/Sub"


@pytest.mark.parametrize(
    "url",
    ["a.org", "ftp://a", "http://", "http://a:x", "http://u:p@a", "http://a?b", "http://a\nb", 1],
)
def test_a_url_that_cannot_be_a_base_is_refused(url):
    with pytest.raises(ValidationError):
        read("url", url)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
def test_a_secret_file_is_found_beside_the_config_however_it_was_saved(tmp_path, encoding):
    (tmp_path / "key").write_bytes("one\r\ntwo\r\n".encode(encoding))
    assert read("secret", "file:key", tmp_path).get_secret_value() == "one\ntwo"


def test_a_secret_comes_from_the_environment_or_is_the_value(monkeypatch):
    monkeypatch.setenv("SOME_TOKEN", "abc\n")
    assert Sample(secret="env:SOME_TOKEN").secret.get_secret_value() == "abc"
    assert Sample(secret="user:pass").secret.get_secret_value() == "user:pass"


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        ("env:HOSTLER_TEST_UNSET", "HOSTLER_TEST_UNSET is not set"),
        ("file:absent", "absent: No such file"),
        ("file:empty", "empty is empty"),
        ("file:huge", "over 64 KiB"),
        ("file:.", "Is a directory"),
        (" ", "is empty"),
    ],
)
def test_a_secret_that_cannot_be_had_names_the_cause(tmp_path, value, cause):
    (tmp_path / "empty").write_text("\n")
    (tmp_path / "huge").write_text("x" * 70000)
    with pytest.raises(ValidationError, match=cause):
        read("secret", value, tmp_path)


def test_a_path_starts_from_the_config_or_else_the_working_directory(tmp_path, monkeypatch):
    assert read("path", "a/b", tmp_path) == tmp_path / "a/b"
    monkeypatch.chdir(tmp_path)
    assert Sample(path="c").path == tmp_path / "c"


def test_one_value_is_a_list_of_one():
    assert Sample(names="a").names == ["a"]


@given(st.sampled_from(["duration", "size", "url"]), st.text() | st.floats() | st.integers())
def test_any_value_is_read_or_refused_cleanly(key, value):
    try:
        result = read(key, value)
    except ValidationError:
        return
    assert read(key, result) == result
