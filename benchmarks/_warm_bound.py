"""What a forecast could reach that knew every job of a run, and its time, from the run's first.

It makes each machine one boot ahead of its job, or else as soon as the run begins, and wastes none.
Only standing spares can help the jobs of a run's first boot time. It keeps the best number of those
for each hour of a workday and of a weekend day, chosen with hindsight.
"""

from collections import Counter

from hostler.traces.replay.baselines import HOUR, PRICES


def _cell(at):
    hour = int(at // HOUR + 72) % 168  # Unix time began on a Thursday
    return hour % 24, hour >= 120


def curves(estimator):
    """Return (idle hours, wait) points for the mean wait, and for each run's longest."""
    boot, since, jobs = estimator.timing.boot, estimator.since, estimator.jobs
    began = {}
    for job in jobs:
        began.setdefault(job.run or job, job.queued_at)
    scored = [job for job in jobs if job.queued_at >= since]
    early = [job for job in scored if job.queued_at < began[job.run or job] + boot]
    orders = sorted(began[job.run or job] for job in early)
    hours = Counter(map(_cell, range(int(since), int(jobs[-1].queued_at) + HOUR, HOUR)))

    def waits(level):
        """By cell: the sum of the jobs' waits, and that of each run's longest."""
        total, longest, of_runs = Counter(), {}, Counter()
        for n, job in enumerate(early):
            run, wait = job.run or job, max(0.0, orders[max(0, n - level)] + boot - job.queued_at)
            total[_cell(began[run])] += wait
            longest[run] = max(wait, longest.get(run, 0.0))
        for run, wait in longest.items():
            of_runs[_cell(began[run])] += wait
        return total, of_runs

    table = [waits(level) for level in range(estimator.levels()[-1] + 1)]

    def point(column, count, price):
        def option(cell, level):
            saved = table[0][0][cell] - table[level][0][cell]
            return max(0.0, level * hours[cell] * HOUR - saved), table[level][column][cell]

        best = [
            min((option(cell, n) for n in range(len(table))), key=lambda o: o[0] + price * o[1])
            for cell in hours
        ]
        return sum(idle for idle, _ in best) / HOUR, sum(wait for _, wait in best) / count

    runs = len({job.run or job for job in scored})
    return {
        "mean_wait_s": [point(0, len(scored), price) for price in PRICES],
        "mean_run_wait_s": [point(1, runs, price) for price in PRICES],
    }
