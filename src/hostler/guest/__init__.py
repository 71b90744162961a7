"""The guest, which is hostler's agent on a machine, and hostler's end of the connection to it.

The guest is POSIX shell, in `sh/`, so an image needs nothing installed. It has two modes.

1. It connects to hostler (`sh/guest.sh`). It long-polls for orders, such as "start this runner",
   and each poll reports the state of all its tasks. `sh/calls.sh` makes the requests.
2. It is agentless (`sh/one_job.sh`). The boot script holds one runner, and the machine halts when
   that ends.

What goes onto a machine:

- `boot.py`: the boot scripts. Start here.
- `machine_profile.py`, `bootstrap.py`: a pool's settings, and the script that applies them.
- `recipe.py`: what is installed on a stock image.
- `launch.py`: what a forge adapter supplies to start a runner.
- `scripts.py`: joins the shell files. `sh/tasks.sh` runs tasks in both modes.
- `sh/meter.sh`, `sh/meter_cgroup.sh`: measure a job. `usage.py` reads their figures.
- `relay/`: a proxy in Node between jobs and a shared Docker engine.

hostler's end, from the outside in:

- `hub.py`: authenticates calls, and routes them and the core's actions to a session.
- `session.py`, `link.py`: one guest's state, and its queue of orders.
- `commands.py`, `execution.py`: the commands of the lease API, and their streams.
- `shells.py`, `sh/terminal.sh`: an operator's shell, built from those commands.
- `protocol.py`: the wire format.
"""
