"""Past jobs run through the real core, to see what a setting would cost and save."""
