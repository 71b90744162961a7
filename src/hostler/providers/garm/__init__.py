"""Machines made by GARM's external provider executables, which run unchanged."""

from hostler.providers.garm.provider import Garm

__all__ = ["Garm"]
