"""A real nginx on loopback, with the manual's config, which ends TLS in front of a hostler."""

import re
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path

from tests.support import ROOT, listens, need, scratch, wait_for_service

MANUAL = ROOT / "docs/operating/networking.md"
FOLDERS = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")


@contextmanager
def running_nginx(port, hostlers_port, tls_cert, tls_key):
    program = shutil.which("nginx") or shutil.which("/usr/sbin/nginx")
    need(program, "nginx")
    config = re.search(r"```nginx\n(.*?)```", MANUAL.read_text(), re.DOTALL)[1]
    own = "".join(f"{folder}_temp_path {folder};" for folder in FOLDERS)
    for shown, here in {
        "listen 443": f"listen 127.0.0.1:{port}",
        ":8470": f":{hostlers_port}",
        "/etc/ssl/hostler.pem": tls_cert,
        "/etc/ssl/hostler.key": tls_key,
        "\nhttp {": f"\nhttp {{ access_log off; {own}",
    }.items():
        assert shown in config
        config = config.replace(shown, here)
    with scratch("nginx-") as name:
        home = Path(name)
        home.chmod(0o755)  # its workers are another user
        (home / "config").write_text(f"daemon off; pid pid; error_log log;\n{config}")
        process = subprocess.Popen([program, "-p", home, "-c", "config", "-e", "log"])
        try:
            wait_for_service(process, lambda: listens(port), home / "log")
            yield process
        finally:
            process.terminate()
            process.wait()
