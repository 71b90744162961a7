"""Imitations of services, each written from the real one's spec or source."""
