"""Who is calling, and what they may do. `api/routing.py` enforces the answers.

- `access.py`: API tokens and their rights.
- `sessions.py`: the dashboard's login codes and read-only sessions.
- `clients.py`: a caller's real address behind a proxy or another replica.

Webhooks and guests carry their own credentials: see `forges/webhook_verification.py` and `guest/`.
"""
