"""Machines as pods, on a Kubernetes cluster."""

from hostler.providers.kubernetes.provider import Kubernetes

__all__ = ["Kubernetes"]
