"""Turn a finding into an answer, with the console of a failed machine that supports it."""

from hostler.core.model.records import Machine
from hostler.core.shapes import pool_name
from hostler.explain.answer import Answer, Finding
from hostler.explain.view import View

MAX_CONSOLES_TRIED = 3  # the last machine's console may not have been saved yet


async def answered(view: View, kind: str, name: str, state: str, finding: Finding) -> Answer:
    summary, advice = view.redact(finding.summary), view.redact(finding.advice)
    answer = Answer(kind, name, str(state), finding.cause, summary, advice)
    if pool := pool_name(finding.failing_pool):
        drained = await view.between(finding.failing_since, view.now, ["machine.draining"], pool)
        machines = await view.records(Machine, (decision.machine for decision in drained))
        failed = [
            d.machine for d in drained if d.machine in machines and machines[d.machine].failed
        ]
        for machine in failed[::-1][:MAX_CONSOLES_TRIED]:
            if lines := await view.console(machine):
                answer.console_of, answer.console = machine, lines
                break
    return answer
