"""Other autoscalers' settings, turned into a config and a list of what was left."""
