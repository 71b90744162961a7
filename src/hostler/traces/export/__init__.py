"""Traces of past jobs, from hostler's own history or from a forge's API. It only reads."""
