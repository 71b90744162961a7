"""The stages that are inferred from a trace, and each run's time from start to end."""

from hostler.traces.replay.needs import infer, run_times
from hostler.traces.replay.specs import one_pool
from hostler.traces.trace_file import TraceJob
from tests.traces.replay.traces import HOUR, MONDAY, in_order, play


def run(number, *jobs):
    """Each job is a name, when it is queued in its run, and its duration."""
    began = MONDAY + number * HOUR
    return [TraceJob(began + at, took, (), str(number), "CI", name) for name, at, took in jobs]


def parents(jobs):
    needs = zip(jobs, infer(jobs), strict=True)
    return {(j.run, j.name): sorted(jobs[i].name for i in n.parents) for j, n in needs}


CHAIN = in_order(run(0, ("build", 0, 100), ("lint", 0, 150), ("test", 102, 200)))


def test_a_job_needs_only_what_had_ended_before_it_in_other_runs_too():
    lucky = run(1, ("build", 0, 100), ("lint", 0, 99), ("test", 102, 200))
    assert parents(in_order(lucky))["1", "test"] == ["build", "lint"]
    assert parents(in_order(CHAIN + lucky))["1", "test"] == ["build"]


def test_a_parents_own_wait_for_a_runner_is_no_part_of_the_gap():
    slow = run(1, ("build", 0, 100), ("test", 1000, 200))
    assert [needs.gap for needs in infer(in_order(CHAIN + slow)) if needs.parents] == [2, 2]


def test_a_rerun_is_timed_apart_and_jobs_with_no_run_id_stand_alone():
    again = run(0, ("test", 5000, 40))
    jobs = in_order([*CHAIN, *again, TraceJob(MONDAY + 9000, 10), TraceJob(MONDAY + 9500, 10)])
    assert [needs.run for needs in infer(jobs)] == [0, 0, 0, 3, 4, 5]


def test_a_runs_time_has_the_wait_of_each_stage_on_its_longest_path():
    for closed_loop in (False, True):
        figures = play(CHAIN, closed_loop=closed_loop).figures()
        assert (figures.mean_run_time_s, figures.mean_run_delay_s) == (302 + 120, 120)
        assert figures.mean_wait_s == 60


def test_in_a_closed_loop_a_later_stage_comes_sooner_as_earlier_waits_shrink():
    def queued(**settings):
        jobs = in_order([TraceJob(MONDAY - 500, 1), *CHAIN])
        return play(jobs, **settings).jobs[-1].queued - MONDAY

    assert queued() == queued(min_idle=2) == 102
    assert (queued(closed_loop=True), queued(closed_loop=True, min_idle=2)) == (162, 102)


def test_a_stage_whose_parent_never_runs_is_unserved_and_its_run_has_no_time():
    ledger = play(CHAIN, fleet=one_pool(0), closed_loop=True)
    assert (ledger.unserved, ledger.figures().mean_run_time_s) == (3, 0)


def test_a_job_follows_the_last_of_its_parents_to_end_whichever_that_is():
    jobs = in_order(run(0, ("a", 0, 50), ("b", 0, 100), ("join", 102, 10)))
    assert run_times(jobs, infer(jobs), [500, 100, 10]) == {0: 512}
    assert [m.created - MONDAY for m in play(jobs, closed_loop=True).machines] == [0, 0, 60 + 102]


def test_jobs_of_one_name_that_overlap_are_a_matrix_and_not_a_rerun():
    jobs = in_order(run(0, ("test", 0, 100), ("test", 5, 100)))
    assert [needs.run for needs in infer(jobs)] == [0, 0]
