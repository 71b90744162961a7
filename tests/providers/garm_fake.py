"""A GARM provider executable, after garm-provider-common's `execution` and `cloudconfig`.

Its instances are containers, so a halt ends only them. Its config file is JSON: `host` (the
engine), `volumes`, `pod_command`, and `faults`, which are those of one real executable:

lxd  the id is the name; exit codes 30 and 31; a new instance is stopped until it is started
aws  ids of its own; exit 1 for every error; `null` for an empty list; lists by pool alone;
     a delete by name does nothing and succeeds
k8s  no user data: the pod's command gets the token as $BEARER_TOKEN
"""

import base64
import json
import os
import re
import subprocess
import sys
from pathlib import Path

SPECS = {
    *("runner_install_template", "pre_install_scripts", "extra_context", "disable_updates"),
    *("enable_boot_debug", "extra_packages"),
}
# What cloud-init does with the user data. `sudo poweroff` ends the container's first process.
# The pipe stays open, or a line could be lost between two reads.
CLOUD_INIT = """
mkfifo -m 666 /run/sudo
exec 3<>/run/sudo
printf '#!/bin/sh\\necho "$*" >/run/sudo\\n' >/bin/sudo
echo "$SCRIPT" | base64 -d >/install_runner.sh
chmod 755 /bin/sudo /install_runner.sh
/bin/su -l -c /install_runner.sh runner || exit
rm -f /install_runner.sh
until read -r words <&3 && [ "$words" = "-n poweroff" ]; do :; done
"""


def fail(message, code=1):
    print(message, file=sys.stderr)
    sys.exit(code if config["habits"] == "lxd" else 1)


def required(name):
    return os.environ.get(name) or fail(f"missing {name}")


def docker(*arguments, **env):
    command = ["docker", "-H", config["host"], *arguments]
    done = subprocess.run(command, env=os.environ | env, capture_output=True, text=True)
    if done.returncode and "No such container" not in done.stderr:
        fail(done.stderr, 31 if "Conflict" in done.stderr else 1)
    return done.stdout


def instances(*labels):
    filters = [f"--filter=label={label}" for label in labels]
    rows = docker("ps", "--all", '--format={{.Names}} {{.State}} {{.Label "name"}}', *filters)
    return [
        {"provider_id": ref, "name": name, "status": "running" if up == "running" else "stopped"}
        for ref, up, name in map(str.split, rows.splitlines())
    ]


def render(template):
    """Go's text/template, as far as a literal goes. Any other action is an error."""
    if "{{" in template.replace('{{"{{"}}', ""):
        fail("generating script: parsing template")
    return template.replace('{{"{{"}}', "{{")


def user_data(bootstrap):
    specs = bootstrap.get("extra_specs", {})
    if not isinstance(specs, dict) or specs.keys() - SPECS:
        fail("failed to validate extra specs: schema validation failed")
    wanted = ("linux", {"amd64": "x64"}.get(bootstrap["arch"], bootstrap["arch"]))
    tools = [tool for tool in bootstrap["tools"] if (tool["os"], tool["architecture"]) == wanted]
    if not (tools and tools[0].get("filename") and tools[0].get("download_url")):
        fail("failed to find tools")
    script = render(base64.b64decode(specs["runner_install_template"]).decode())
    return base64.b64encode(script.encode()).decode()


def create(bootstrap):
    required("GARM_POOL_ID")
    name = bootstrap["name"]
    ref = f"i-{os.urandom(8).hex()}" if config["habits"] == "aws" else name
    if config["habits"] == "k8s":
        if not re.fullmatch(r"\w+://[^/]+(/[^/]*){0,2}", bootstrap["repo_url"]):
            fail("invalid URL")
        command, env = config["pod_command"], {"BEARER_TOKEN": bootstrap["instance-token"]}
    else:
        command, env = ["sh", "-c", CLOUD_INIT], {"SCRIPT": user_data(bootstrap)}
    labels = {"name": name, "pool": bootstrap["pool_id"], "controller": controller}
    docker(
        *("run", "--detach", "--pull=never", "--network=host", f"--name={ref}"),
        *(f"--label={key}={value}" for key, value in labels.items()),
        *(f"--volume={volume}" for volume in config["volumes"]),
        *(f"--env={variable}" for variable in env),
        *(bootstrap["image"], *command),
        **env,
    )
    return {"provider_id": ref, "name": name, "status": "running"}


if __name__ == "__main__":
    config = json.loads(Path(os.environ["GARM_PROVIDER_CONFIG_FILE"]).read_text())
    controller = required("GARM_CONTROLLER_ID")
    if os.environ.get("GARM_INTERFACE_VERSION", "v0.1.0") != "v0.1.0":
        fail("provider does not implement v0.1.1 ExternalProvider")
    match required("GARM_COMMAND"):
        case "CreateInstance":
            print(json.dumps(create(json.load(sys.stdin))))
        case "ListInstances" if config["habits"] == "aws":
            print(json.dumps(instances(f"pool={required('GARM_POOL_ID')}") or None))
        case "ListInstances":
            pool = required("GARM_POOL_ID")
            print(json.dumps(instances(f"pool={pool}", f"controller={controller}")))
        case "GetInstance":
            ref = required("GARM_INSTANCE_ID")
            found = [row for row in instances("pool") if row["provider_id"] == ref]
            print(json.dumps(found[0] if found else fail("instance not found", 30)))
        case "DeleteInstance":
            docker("rm", "--force", required("GARM_INSTANCE_ID"))
        case unknown:
            fail(f"unknown GARM_COMMAND: {unknown}")
