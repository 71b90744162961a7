"""Build the seed disk from which cloud-init's NoCloud source reads a machine's user data."""

import io
import json

from pycdlib.pycdlib import PyCdlib


def seed_iso(instance_id: str, user_data: bytes) -> bytes:
    """Return an ISO 9660 image. The instance's id also becomes the machine's host name."""
    meta_data = json.dumps({"instance-id": instance_id, "local-hostname": instance_id}).encode()
    iso, image = PyCdlib(), io.BytesIO()
    iso.new(vol_ident="cidata", joliet=3, rock_ridge="1.09")
    for name, data in (("meta-data", meta_data), ("user-data", user_data)):
        short = f"/{name.replace('-', '').upper()}.;1"
        iso.add_fp(io.BytesIO(data), len(data), short, rr_name=name, joliet_path=f"/{name}")
    iso.write_fp(image)
    iso.close()
    return image.getvalue()
