"""Fixtures that start real services on loopback. Each module here is a pytest plugin."""
