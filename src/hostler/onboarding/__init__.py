"""From a forge's address to a config that is proven to work."""
