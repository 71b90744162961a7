"""The provider port, and its adapters, which create and delete machines.

An adapter translates between one service's API and the values in `hostler.core.reports`. It starts
a machine with a boot script, tags it so that it can be found again, and reports its state. The core
makes every scaling decision.

Read `port.py` first: it states the whole contract. `local.py` is the simplest adapter. The others
are `docker/`, `qemu/`, `kubernetes/`, `ec2/`, `hetzner/`, `openstack/`, `proxmox/` and `garm/`.

`sizing.py` helps to make a machine to a shape. Helpers for providers of virtual machines:

- `cloud_init.py`: wrap the boot script in user data.
- `nocloud.py`: put user data on a seed disk, where there is no metadata service.
- `clouds.py`: merge a pool's options, and cache the lookups of names.
- `access.py`: SSH rules, and jobs' access to cloud roles.
- `checking.py`: error messages for unknown names and reserved options.
"""
