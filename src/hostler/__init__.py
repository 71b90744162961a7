"""One autoscaler for self-hosted CI runners."""
