"""The Docker provider: each machine is a container, on Docker or Podman.

Start with `provider.py`, the port. A create goes through `container_factory.py`, which uses:

- `images.py`: pull the image.
- `networks.py`: a network for each machine.
- `runner_volumes.py`: fetch the runner program once for all machines.
- `limits.py`: memory, CPU and process limits.
- `sizes.py`, `gpus.py`: a shape's limits, and its GPUs.
- `cloud_role.py`: refuse to start if jobs could get the host's cloud credentials.
- `container.py`: the request's body.

`engine.py` is the connection. `disk.py`, `host_ports.py` and `leftovers.py` stop a machine that
fills the disk, relay loopback ports, and remove the containers that jobs leave behind.
"""

from hostler.providers.docker.provider import Docker

__all__ = ["Docker"]
