"""The fake's objects, with the fields that the OpenAPI document requires."""

THEN = "2024-01-01T00:00:00+00:00"
LOCATIONS = ("fsn1", "nbg1", "ash")


def catalog():
    own = {"labels": {}, "created": THEN}
    network = {"ip_range": "10.0.0.0/16", "subnets": [], "routes": [], "servers": []}
    network |= {"protection": {"delete": False}, "expose_routes_to_vswitch": False}
    key = {"fingerprint": "00:11", "public_key": "ssh-ed25519 AAAA"}
    return {
        "locations": [location(number, name) for number, name in enumerate(LOCATIONS, 1)],
        "server_types": [
            server_type(1, "cx23", "x86", LOCATIONS[:2]),
            server_type(2, "cpx32", "x86", LOCATIONS, disk=160, cores=4),
            server_type(3, "cax11", "arm", LOCATIONS[:2]),
            server_type(4, "cx22", "x86", LOCATIONS[:2], withdrawn=True),
        ],
        "images": [image(11, "debian-13"), image(12, "debian-13", architecture="arm")],
        "ssh_keys": [{"id": 21, "name": "Admins", **key, **own}],
        "networks": [{"id": 31, "name": "builds", **network, **own}],
        "firewalls": [{"id": 41, "name": "closed", "rules": [], "applied_to": [], **own}],
        "placement_groups": [{"id": 51, "name": "apart", "type": "spread", "servers": [], **own}],
    }


def location(number, name):
    zone = "us-east" if name == "ash" else "eu-central"
    words = {"description": name, "country": "DE", "city": name, "network_zone": zone}
    return {"id": number, "name": name, "latitude": 50.0, "longitude": 12.0, **words}


def server_type(number, name, architecture, places, disk=40, cores=2, withdrawn=False):
    end = {"announced": THEN, "unavailable_after": THEN} if withdrawn else None
    return {
        "id": number,
        "name": name,
        "description": name.upper(),
        "cores": cores,
        "memory": 2 * cores,
        "disk": disk,
        "deprecated": withdrawn,
        "prices": [price(place, number / (50 if place == "ash" else 100)) for place in places],
        "storage_type": "local",
        "cpu_type": "shared",
        "architecture": architecture,
        "locations": [
            {"id": LOCATIONS.index(place) + 1, "name": place, "deprecation": end, "available": True}
            for place in places
        ],
    }


def price(place, hourly):
    def amounts(net):
        return {"net": f"{net:.10f}", "gross": f"{net * 1.19:.16f}"}

    traffic = {"included_traffic": 20 * 2**40, "price_per_tb_traffic": amounts(1)}
    times = {"price_hourly": amounts(hourly), "price_monthly": amounts(hourly * 624)}
    return {"location": place, **times, **traffic}


def image(number, name=None, **keys):
    """With no name, a snapshot."""
    return {
        "id": number,
        "type": "system" if name else "snapshot",
        "status": "available",
        "name": name,
        "description": (name or "").title(),
        "disk_size": 5,
        "created": THEN,
        "os_flavor": "debian",
        "protection": {"delete": False},
        "labels": {},
        "architecture": "x86",
        **dict.fromkeys(("image_size", "created_from", "bound_to", "os_version")),
        **dict.fromkeys(("deprecated", "deleted")),
        **keys,
    }


def rule(direction, protocol, port=None, source_ips=(), destination_ips=(), description=None):
    ranges = {"source_ips": [*source_ips], "destination_ips": [*destination_ips]}
    words = {"direction": direction, "protocol": protocol, "description": description}
    return {"port": port, **words, **ranges}


def action(number, command, server):
    return {
        "id": number,
        "command": command,
        "status": "running",
        "progress": 0,
        "started": THEN,
        "finished": None,
        "error": None,
        "resources": [{"id": server["id"], "type": "server"}],
    }


def server(number, body, kind, image, place):
    public = body.get("public_net", {})
    ipv4 = {"ip": f"203.0.113.{number % 250}", "blocked": False, "dns_ptr": "example.org"}
    ipv6 = {"ip": f"2001:db8:{number:x}::/64", "blocked": False, "dns_ptr": []}
    return {
        "id": number,
        "name": body["name"],
        "status": "initializing",
        "created": THEN,
        "labels": body.get("labels", {}),
        "public_net": {
            "ipv4": ipv4 if public.get("enable_ipv4", True) else None,
            "ipv6": ipv6 if public.get("enable_ipv6", True) else None,
            "floating_ips": [],
        },
        "private_net": [{"network": each, "ip": "10.0.0.2"} for each in body.get("networks", ())],
        "server_type": kind,
        "image": image,
        "location": place,
        "primary_disk_size": kind["disk"],
        "protection": {"delete": False, "rebuild": False},
        "rescue_enabled": False,
        "locked": False,
        **dict.fromkeys(("iso", "backup_window")),
        **dict.fromkeys(("outgoing_traffic", "ingoing_traffic", "included_traffic")),
    }
