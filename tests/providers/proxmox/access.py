"""A token with the manual's privileges, and Proxmox's checks of each request.

Parameters and permissions come from Proxmox's schema. What the schema leaves to a method's own code
follows qemu-server's API2/Qemu.pm.
"""

import re

from tests.providers.support import from_docs

TOKEN = "hostler@pve!ci=11111111-2222-3333-4444-555555555555"
CONFIG_PRIVILEGES = {
    **dict.fromkeys(("cores", "sockets", "vcpus", "cpu"), "VM.Config.CPU"),
    **dict.fromkeys(("memory", "balloon"), "VM.Config.Memory"),
    **dict.fromkeys(("protection", "onboot", "tags"), "VM.Config.Options"),
}


class Refusal(Exception):
    def __init__(self, status, message, errors=None):
        self.status, self.message, self.errors = status, message, errors


def documented():
    """The privileges by path that the manual's commands grant."""
    commands = "".join(from_docs("providers/proxmox.md", "sh")).replace("\\\n", "")
    roles, granted = {}, {}
    for role, names in re.findall(r'pveum role (?:add|modify) (\w+) .*"(.*)"', commands):
        roles.setdefault(role, set()).update(names.split())
    for path, role in re.findall(r"pveum acl modify (\S+) .*--roles (\w+)", commands):
        granted.setdefault(path, set()).update(roles[role])
    return granted


class Access:
    def __init__(self, schema):
        self.schema = schema
        self.granted = documented()
        self.pools = {}  # by VM id

    def held(self, path):
        paths = [path]
        if path.startswith("/vms/") and (pool := self.pools.get(int(path[5:]))):
            paths.append(f"/pool/{pool}")
        return {
            privilege
            for above, privileges in self.granted.items()
            for privilege in privileges
            if any(f"{each}/".startswith(f"{above.rstrip('/')}/") for each in paths)
        }

    def require(self, path, *privileges):
        for privilege in set(privileges) - self.held(path):
            raise Refusal(403, f"Permission check failed ({path}, {privilege})")

    def resolve(self, path):
        """Return the schema's form of a path, and the parameters in it."""
        if path in self.schema:
            return path, {}
        for form in sorted(self.schema, key=lambda form: form.count("{")):
            if form.count("/") == path.count("/"):
                pairs = list(zip(form.split("/"), path.split("/"), strict=True))
                if all(ours == given or ours.startswith("{") for ours, given in pairs):
                    return form, {ours[1:-1]: given for ours, given in pairs if ours != given}
        raise AssertionError(f"the schema has no {path}")

    def check(self, method, form, values):
        """Fail the test if the request breaks the schema. Refuse it if the token may not."""
        entry = self.schema[form][method]
        assert entry["allowtoken"], f"no token may {method} {form}"
        known = entry["parameters"].get("properties", {})
        for name, value in values.items():
            rule = known.get(name) or known.get(re.sub(r"\d+$", "[n]", name))
            assert rule is not None, f"{method} {form} takes no {name}"
            assert value in rule.get("enum", [value]), f"{name} cannot be {value}"
            if rule.get("type") in ("integer", "boolean"):
                top = rule.get("maximum", 1 if rule["type"] == "boolean" else 999_999_999)
                assert int(rule.get("minimum", 0)) <= int(value) <= int(top), name
        required = {name for name, rule in known.items() if not rule.get("optional")}
        assert required <= values.keys(), f"{method} {form} needs {required - values.keys()}"
        if not self._passes(entry["permissions"].get("check"), values):
            raise Refusal(403, f"Permission check failed ({entry['permissions']['check']})")

    def _passes(self, check, values):
        match check:
            case None:
                return True
            case ["and" | "or" as word, *parts]:
                return (all if word == "and" else any)(self._passes(p, values) for p in parts)
            case ["perm", path, privileges, *options]:
                options = dict(zip(options[::2], options[1::2], strict=True))
                if options.get("require_param", "node") not in {"node", *values}:
                    return False
                held = self.held(path.format(**values))
                return (any if options.get("any") else all)(p in held for p in privileges)
        raise AssertionError(f"unknown check {check}")

    def check_clone(self, template):
        for key, value in template.items():
            if re.fullmatch(r"(scsi|virtio|ide|sata)\d+", key) and "media=cdrom" not in value:
                self.require(f"/storage/{value.partition(':')[0]}", "Datastore.AllocateSpace")
            elif re.fullmatch(r"net\d+", key):
                bridge = re.search(r"bridge=(\w+)", value)[1]
                self.require(f"/sdn/zones/localnetwork/{bridge}", "SDN.Use")

    def check_config(self, vmid, old, changes):
        for key in {*changes, *filter(None, changes.get("delete", "").split(","))} - {"delete"}:
            for value in filter(None, (str(old.get(key, "")), changes.get(key))):
                if "cloudinit" in value:
                    self.require(f"/vms/{vmid}", "VM.Config.Cloudinit")
                cdrom = "media=cdrom" in value
                self.require(f"/vms/{vmid}", "VM.Config.CDROM" if cdrom else CONFIG_PRIVILEGES[key])
