"""Fakes and conformance suites, for the demo and for plugin authors."""
