"""The Amazon EC2 provider: each machine is an instance. Start with `provider.py`.

A create is an instant fleet for one instance, from a launch template that hostler makes for the
pool. Other calls are batched, so that a large pool stays within AWS's rate limits.

- `launch.py`, `images.py`, `groups.py`: the template and fleet, the AMI, the security group.
- `catalog.py`, `instance_types.py`, `prices.py`: the types that shapes may get, and their prices.
- `instances.py`, `batch.py`: read, stop, start and terminate instances.
- `saved_images.py`: baked AMIs and their snapshots.
- `checks.py`: dry runs, for `check`.
- `metadata.py`: turn the metadata service off.
- `site.py`: find the region and the account.
- `api.py`, `rate_limits.py`, `faults.py`, `shapes.py`: calls through boto3, and their errors.
"""

from hostler.providers.ec2.provider import Ec2

__all__ = ["Ec2"]
