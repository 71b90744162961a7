"""Amazon EC2: an instance for each machine."""

from hostler.providers.ec2.provider import Ec2

__all__ = ["Ec2"]
