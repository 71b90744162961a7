"""Every scaling decision. No I/O, no clock, no randomness."""
