"""Seeing demand coming, from what has been seen before."""
