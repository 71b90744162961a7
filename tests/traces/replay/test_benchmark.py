"""The warm benchmark: its bound, and a folder that it cannot use."""

from argparse import Namespace

from benchmarks import _warm_bound, warm
from hostler.traces.replay.baselines import Estimator
from hostler.traces.replay.specs import Timing
from hostler.traces.trace_file import save_trace
from tests.traces.replay.traces import MONDAY, staged


def test_knowing_every_job_of_a_run_leaves_only_its_first_to_wait_at_no_cost():
    curves = _warm_bound.curves(Estimator(staged(5, wave=3), Timing(), MONDAY, 10))
    assert (curves["mean_wait_s"][0], curves["mean_run_wait_s"][0]) == ((0, 15), (0, 60))
    assert curves["mean_run_wait_s"][-1][1] == 12  # the very first finds no spare


def test_it_names_what_it_cannot_measure(tmp_path, monkeypatch):
    monkeypatch.setattr(warm, "generated", list)
    (nothing,) = warm.run(Namespace(traces=tmp_path))
    assert nothing.measured == f"not measured: no *.csv or *.csv.gz in {tmp_path}"
    (tmp_path / "bad.csv").write_text("queued_at,duration_s\n2026-04-22,-1\n")
    save_trace(staged(3), tmp_path / "short.csv.gz")
    bad, short = warm.run(Namespace(traces=tmp_path))
    assert (bad.what, short.what) == ("bad.csv", "short.csv.gz")
    assert 'row 2: duration_s "-1" is negative' in bad.measured
    assert short.measured == "not measured: it ends within the 4 days of learning"
