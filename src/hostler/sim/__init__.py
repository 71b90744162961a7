"""The real core in a seeded world full of faults."""
