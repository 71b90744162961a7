"""Presents the results of `hostler tune`: as JSON data, and as one self-contained HTML page."""

import json
from base64 import b64encode
from collections.abc import Sequence
from dataclasses import asdict
from hashlib import sha256
from importlib.resources import files
from string import Template
from typing import Any

from hostler.traces.replay.settings import POLICIES
from hostler.traces.replay.tuning import Point, Study, idle_hours_at
from hostler.util.text import printable


def describe(study: Study, points: Sequence[Point], trace: str) -> dict[str, Any]:
    """Return the report's data. The first point has no warm machines, and begins every curve."""
    warm, reactive = study.fleet.spec.pools[study.pool].warm, points[0]

    def needed(policy: str, share: float) -> float | None:
        own = (p.figures for p in points if p is reactive or p.setting.policy == policy)
        curve = [(figures.idle_machine_hours, figures.mean_wait_s) for figures in own]
        hours = idle_hours_at(curve, reactive.figures.mean_wait_s * share)
        return hours and round(hours, 2)

    return {
        "trace": printable(trace),
        "pool": study.pool,
        "days": round((study.jobs[-1].queued_at - study.jobs[0].queued_at) / 86400, 2),
        "learning_days": round(study.learning / 86400, 2),
        "boot_s": study.timing.boot,
        "idle_hours_for_half_the_wait": {policy: needed(policy, 1 / 2) for policy in POLICIES},
        "idle_hours_for_a_fifth": {policy: needed(policy, 1 / 5) for policy in POLICIES},
        "points": [
            {
                "policy": setting.policy,
                "setting": setting.label,
                "config": setting.config(study.pool, warm),
                **asdict(figures),
            }
            for setting, figures in points
        ],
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
