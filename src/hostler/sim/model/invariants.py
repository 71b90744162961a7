"""The invariants that must always hold, and the exception for a broken one."""

INVARIANTS = {
    0: "The core raises nothing but its refusals",
    1: "We never end a running job",
    2: "A slot has at most one lease, and a machine serves no more than max_uses",
    3: "No create takes what exists above a cap",
    4: "A lease lands only in a pool that fits it, on a machine not known to be unhealthy",
    5: "A caller's admitted lease keeps its place",
    6: "A removal counts once",
    7: "Removal needs fresh evidence",
    8: "We record before we act, and touch only what is ours",
    9: "No job waits beside headroom with nothing on the way",
    10: "No runaway",
    11: "Once faults stop, every job is served and everything is cleaned up",
    12: "Planning again with no new event does nothing",
    13: "At a shared cap, capacity goes in the order in which jobs waited",
    14: "Absence or a 404 ends nothing while a guest or a registration says otherwise",
    15: "The cause that is given for a wait is the true one",
    16: "A retry tries something else first, and a bad config costs no warm machine",
}


class Violation(Exception):
    """A broken invariant. `about` names the machines, runners, jobs or keys that explain it."""

    def __init__(self, invariant: int, message: str, *about: str) -> None:
        super().__init__(message)
        self.invariant = invariant
        self.about = about
