"""Presents the results of `hostler tune`: as JSON data, and as one self-contained HTML page."""

import json
from base64 import b64encode
from collections.abc import Sequence
from dataclasses import asdict
from hashlib import sha256
from importlib.resources import files
from string import Template
from typing import Any

from hostler.explain.words import duration
from hostler.traces.replay import advice
from hostler.traces.replay.settings import POLICIES
from hostler.traces.replay.start import Start
from hostler.traces.replay.tuning import Point, idle_hours_at
from hostler.util.text import printable


def describe(start: Start, points: Sequence[Point], trace: str) -> dict[str, Any]:
    """Return the report's data. The first point has no warm machines, and begins every curve."""
    study, reactive = start.study, points[0]
    best = advice.best(points)
    warm = study.warm
    has_spares = warm.rule.min_idle or warm.rule.scale_factor or warm.timetable or warm.wait_cost
    current = study.figures(warm) if has_spares else None

    def needed(policy: str, share: float) -> float | None:
        own = (p.figures for p in points if p is reactive or p.setting.policy == policy)
        curve = [(figures.idle_machine_hours, figures.mean_wait_s) for figures in own]
        hours = idle_hours_at(curve, reactive.figures.mean_wait_s * share)
        return hours and round(hours, 2)

    def shown(point: Point) -> dict[str, Any]:
        config = point.setting.config(study.pool if start.is_named else None, warm)
        about = {"policy": point.setting.policy, "setting": point.setting.label, "config": config}
        return about | asdict(point.figures)

    return {
        "trace": printable(trace),
        "pool": study.pool,
        "span": duration(study.jobs[-1].queued_at - study.jobs[0].queued_at),
        "days": round((study.jobs[-1].queued_at - study.jobs[0].queued_at) / 86400, 2),
        "learning_days": round(study.learning / 86400, 2),
        "boot_s": study.timing.boot,
        "idle_hours_for_half_the_wait": {policy: needed(policy, 1 / 2) for policy in POLICIES},
        "idle_hours_for_a_fifth": {policy: needed(policy, 1 / 5) for policy in POLICIES},
        "boot_measured": start.boot_measured,
        "assumptions": start.assumptions,
        "recommendation": advice.verdict(best, reactive, current),
        "reasons": list(advice.reasons(study, points)),
        "current": current and asdict(current),
        "recommended": shown(best),
        "points": [shown(point) for point in points],
    }


def page(data: dict[str, Any]) -> str:
    template, style, script = (
        files(__package__).joinpath(f"report.{kind}").read_text(encoding="utf-8")
        for kind in ("html", "css", "js")
    )
    return Template(template).substitute(
        style=style,
        script=script,
        script_hash=b64encode(sha256(script.encode()).digest()).decode(),
        data=json.dumps(data).replace("<", "\\u003c"),
    )
