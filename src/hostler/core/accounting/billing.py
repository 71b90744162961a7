"""The billing periods of a machine whose provider charges for each one that has started."""

from hostler.core.model.records import Machine
from hostler.core.model.state import State

MAX_MARGIN = 120.0  # for a delete to finish inside the paid period


def began(machine: Machine) -> float:
    """Return the earliest time at which the first period of the machine's server can have begun."""
    return machine.paid_since or machine.sent_at or machine.created_at


def delete_by(state: State, machine: Machine) -> float:
    """Return when to delete the machine so as to pay for no period after the present one."""
    period, start = state.providers[machine.provider].spec.billing_period, began(machine)
    ends = start + ((state.now - start) // period + 1) * period
    return ends - min(MAX_MARGIN, period / 10)
