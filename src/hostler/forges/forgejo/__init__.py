"""Forgejo 15 and later."""

from hostler.forges.forgejo.forge import Forgejo

__all__ = ["Forgejo"]
