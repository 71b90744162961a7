"""The HTTP server: webhooks, guests, the API, metrics and the dashboard.

Read `app.py` first. It opens the runtime, adds every route, and serves them.

- `webhooks.py` receives webhooks at `/hooks/{forge}`. It does not verify them: it passes each to
  the forge's adapter, which checks the signature with `forges/webhook_verification.py`.
- `guests.py` has the routes that machines call. `guest/hub.py` answers them.
- `cache_link.py` has those that cache services call, and `cache_processes.py` runs the services.
- `api/` is `/api/v1`, and `auth/` decides what each token or browser session may do.
- `metrics.py` is `/metrics`, `dashboard/` the web page, and `certificate.py` publishes hostler's
  own certificate.
- `http/` is the transport: ports, TLS, and limits on connections and bodies.
- `ha/` is high availability: a replica follows the leader until it wins the election.

A handler never changes the core's state. It submits an event to the runtime, and answers once that
is committed.
"""
