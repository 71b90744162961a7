"""Machines that are Hetzner Cloud servers."""

from hostler.providers.hetzner.provider import Hetzner

__all__ = ["Hetzner"]
