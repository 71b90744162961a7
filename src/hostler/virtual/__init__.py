"""The real core in virtual time, with no I/O.

- `clock.py` is the virtual clock. The simulator (`hostler.sim`) uses it too.
- `world.py` is a forge, a provider and guests that never fail. It steps the core and answers each
  action with the event that a healthy adapter would send.
- `records.py` holds the jobs, runners and machines that exist in that world.

Two subclasses use the world: `hostler.traces.replay.world` feeds it a trace and counts the cost,
and the core's tests (`tests/core/world.py`) script faults into it. A new action needs an answer
here, and one in the simulator, whose world is separate because it is built around random faults.
"""
