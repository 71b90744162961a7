"""Plumbing that knows nothing of runners or machines.

- `http_client.py`: the adapters' HTTP client, which maps each failure to one of the five errors.
- `token_bucket.py`: the token bucket under every rate limit. The core uses it too.
- `rate_limits.py`: a limiter for the requests that hostler serves.
- `retries.py`: exponential backoff.
- `redaction.py`, `text.py`: make text safe to log and to show.
- `addresses.py`: tell loopback addresses from remote ones.
- `sharing.py`: make equal values one object.
- `signals.py`: hold signals back while a command starts.

This file imports nothing, so that using one module does not load the others.
"""
