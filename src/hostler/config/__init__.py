"""From a TOML file to validated models, and from those to the core's spec and the adapters."""

from hostler.config.assembly import Setup, assemble
from hostler.config.loading import load, parse
from hostler.config.models import Config, PoolConfig
from hostler.config.server import ServerConfig

__all__ = ["Config", "PoolConfig", "ServerConfig", "Setup", "assemble", "load", "parse"]
