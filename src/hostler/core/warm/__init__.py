"""How much spare capacity each pool keeps ahead of demand.

`warm_target.py` combines `min_idle`, `scale_factor`, the schedules and the forecast into one
`WarmLevel`, which the passes in `scaling/` then meet. A spare slot is a bare machine by default, or
a listening runner where the pool asks for that or has no guest. `forecast/` is used only by pools
that set `wait_cost`. `announced.py` keeps the jobs that forges show before they are queued, and
`next_stage.py` keeps machines ready for them. `refill.py` says when a used spare is replaced.
"""
