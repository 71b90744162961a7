"""Machines that are Nova servers."""

from hostler.providers.openstack.provider import OpenStack

__all__ = ["OpenStack"]
