"""The OpenStack provider: each machine is a Nova server. Start with `provider.py`.

- `blueprint.py`, `names.py`: build the requests, and resolve images, flavors and networks.
- `servers.py`, `volumes.py`, `groups.py`: servers, boot volumes, and the security group.
- `saved_images.py`: baked images.
- `ownership.py`: the tags and metadata by which hostler finds what it has made.
- `api.py`, `login.py`, `errors.py`: requests, Keystone, and what refusals mean.

openstacksdk is used only to log in, so that hostler decides when a request is repeated.
"""

from hostler.providers.openstack.provider import OpenStack

__all__ = ["OpenStack"]
