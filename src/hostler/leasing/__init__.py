"""Leases as programs see them. Nothing here needs the runtime, so a client stays light."""
