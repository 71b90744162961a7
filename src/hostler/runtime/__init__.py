"""Runs the core against the real world. The core decides; everything here obeys."""
