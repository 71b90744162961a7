"""The HTTP transport beneath the routes.

- `listeners.py` binds the ports, and keeps each route on its own port.
- `acceptor.py` accepts connections, and paces a flood of guests.
- `connections.py` limits connections, and evicts slow or idle clients.
- `tls.py` reloads the operator's certificate, and tells TLS from plain HTTP.
- `tls_transport.py` carries TLS with no buffers of its own for an idle connection.
- `long_polls.py` holds the connections of guests' polls in little memory.
- `bodies.py` reads request bodies, within limits of size and time.
- `timing.py` tells a client how much CPU an answer took.
"""
