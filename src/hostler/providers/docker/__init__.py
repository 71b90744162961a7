"""Machines as containers, on Docker or Podman."""

from hostler.providers.docker.provider import Docker

__all__ = ["Docker"]
