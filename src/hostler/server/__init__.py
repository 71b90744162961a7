"""The HTTP side: webhooks, guests, the API, metrics, the dashboard and replicas."""
