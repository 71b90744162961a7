"""The HTTP side: webhooks, guests, the API and metrics."""
