"""How fast the simulator runs, on one core.

Each figure is the CPU time of one process over a fixed range of seeds. It covers all that
`hostler simulate` does for a seed: the core, the world, the checkers, the codec and the digest.
"""

import time

from benchmarks import Result
from hostler.sim.campaign import outcomes, summarize

SEEDS = range(300)
TARGET = 1000  # simulated jobs a second, with faults off


def measure(faults):
    began = time.process_time()
    summary = summarize(outcomes(SEEDS, faults))
    took = time.process_time() - began
    assert summary.failure is None, summary.failure
    return summary.jobs / took, took / summary.seeds


def run(options):
    calm, _ = measure(faults=0)
    stormy, each = measure(faults=1)
    return [
        Result("jobs a second, faults off", f"{calm:,.0f}", f"at least {TARGET:,}", calm >= TARGET),
        Result("jobs a second, faults on", f"{stormy:,.0f}"),
        Result("one seed, faults on", f"{each * 1000:.0f} ms"),
    ]
