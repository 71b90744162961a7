"""The warm benchmark, given a folder that it cannot use."""

from argparse import Namespace

from benchmarks import warm
from hostler.traces.trace_file import save_trace
from tests.traces.replay.traces import staged


def test_it_names_what_it_cannot_measure(tmp_path, monkeypatch):
    monkeypatch.setattr(warm, "small_pool", list)
    (nothing,) = warm.run(Namespace(traces=tmp_path))
    assert nothing.measured == f"not measured: no *.csv or *.csv.gz in {tmp_path}"
    (tmp_path / "bad.csv").write_text("queued_at,duration_s\n2026-04-22,-1\n")
    save_trace(staged(3), tmp_path / "short.csv.gz")
    bad, short = warm.run(Namespace(traces=tmp_path))
    assert (bad.what, short.what) == ("bad.csv", "short.csv.gz")
    assert 'row 2: duration_s "-1" is negative' in bad.measured
    assert short.measured == "not measured: it ends within the 4 days of learning"
