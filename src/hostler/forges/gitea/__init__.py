"""Gitea 1.25 and later."""

from hostler.forges.gitea.forge import Gitea

__all__ = ["Gitea"]
