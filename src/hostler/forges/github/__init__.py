"""GitHub: github.com, ghe.com and Enterprise Server."""

from hostler.forges.github.forge import GitHub

__all__ = ["GitHub"]
