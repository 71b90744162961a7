"""The HTTP transport beneath the routes.

- `listeners.py` binds the ports, accepts connections, and keeps each route on its own port.
- `connections.py` limits connections, and evicts slow or idle clients.
- `tls.py` reloads the operator's certificate, and tells TLS from plain HTTP.
- `poll_fast_path.py` answers guests' long polls without aiohttp.
- `bodies.py` reads request bodies, within limits of size and time.
- `timing.py` tells a client how much CPU an answer took.
"""
