"""A proxy in front of fakepve, which adds what its command line and its model lack.

From Proxmox's source: a token with privileges, a list of resources whose names and states lag, the
check of an id, storage that is local to a node, disks that grow, migration, base volumes that are
in use, and tasks that take time, during which a clone is in no pool.
"""

import asyncio
import io
import itertools
import re
import traceback
from urllib.parse import unquote

import aiohttp
from aiohttp import web
from pycdlib.pycdlib import PyCdlib

from tests.providers.proxmox.access import TOKEN, Access, Refusal
from tests.services.proxmox import LOGIN, NODES

GIB = 1024**3
POOL, SEEDS, LOCAL, SHARED = "hostler", "hostler-seeds", "local-lvm", "ceph"
VM, STORAGE = "/nodes/{node}/qemu/{vmid}", "/nodes/{node}/storage/{storage}"
UPLOAD = re.compile(
    rb'--(\w+)\r\nContent-Disposition: form-data; name="content"\r\n\r\n(\w+)\r\n--\1\r\n'
    rb'Content-Disposition: form-data; name="filename"; filename="([\w.-]+)"\r\n.*?\r\n\r\n'
    rb"(.*)\r\n--\1--\r\n",
    re.DOTALL,
)


def in_seed(iso, name):
    reader, content = PyCdlib(), io.BytesIO()
    reader.open_fp(io.BytesIO(iso))
    reader.get_file_from_iso_fp(content, rr_path=f"/{name}")
    return content.getvalue()


class Cluster:
    def __init__(self, fakepve):
        self.upstream = fakepve
        self.access = Access(fakepve.schema)
        self.requests = []
        self.faults = []  # tracebacks of requests that broke the schema
        self.seeds = {}  # ISO images, by node and volume
        self.offline = set()
        self.nodes = {node: {"maxmem": 64 * GIB, "mem": 2 * GIB, "maxcpu": 16} for node in NODES}
        self.full = set()  # of (node, storage)
        self.failing = {}  # by the end of a path: the exit statuses of its next tasks
        self.slow = False  # a task does its work only when it is polled, or in `settle`
        self.loses = None  # the number of the request whose reply is lost
        self.hangs_at = None  # the number of the request that is carried out and never answered
        self.hung, self._closing = asyncio.Event(), asyncio.Event()
        self._measured = {}  # what the statistics last said of each VM
        self._linked = {}  # the template of each linked clone on shared storage
        self._tasks, self._unfinished, self._cloning = {}, {}, {}
        self._numbers = itertools.count(1)

    async def __aenter__(self):
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(ssl=self.upstream.trust)
        )
        self._headers = {}
        login = await self.root("POST", "/access/ticket", **LOGIN)
        self._headers = {
            "Cookie": f"PVEAuthCookie={login['ticket']}",
            "CSRFPreventionToken": login["CSRFPreventionToken"],
        }
        if not await self.root("GET", "/pools"):
            await self.root("POST", "/pools", poolid=POOL)
            await self.root("POST", "/storage", storage=SEEDS, type="dir", path="/a", content="iso")
            await self.root(
                "POST", "/storage", storage=SHARED, type="rbd", content="images", pool="a"
            )
        for vm in await self.root("GET", "/cluster/resources", type="vm"):
            await self.destroy(vm["vmid"])
        content = f"/nodes/pve1/storage/{SEEDS}/content"
        for volume in await self.root("GET", content):
            await self.root("DELETE", f"{content}/{volume['volid'].replace('/', '%2F')}")
        return self

    async def __aexit__(self, *_):
        await self._session.close()
        assert not self.faults, self.faults[0]

    def let_go(self):
        self._closing.set()

    # What an administrator does and sees.

    async def root(self, method, path, body=None, headers=None, /, **values):
        values = {key: str(value) for key, value in values.items()}
        sent = {"params": values} if method in ("GET", "DELETE") else {"data": body or values}
        headers = self._headers | (headers or {})
        async with self._session.request(
            method, self.upstream.url + path, headers=headers, **sent
        ) as response:
            answer = await response.json()
        if response.status != 200:
            raise Refusal(response.status, answer["message"].strip(), answer.get("errors"))
        return answer["data"]

    async def add_vm(self, vmid, name, node="pve1", storage=LOCAL, **config):
        usual = {"scsi0": f"{storage}:3", "scsihw": "virtio-scsi-single", "memory": 2048}
        usual |= {"net0": "virtio,bridge=vmbr0", "name": name}
        await self.root("POST", f"/nodes/{node}/qemu", vmid=vmid, **usual | config)
        self.access.pools[vmid] = config.get("pool")

    async def add_template(self, vmid, name, node="pve1", storage=LOCAL, **config):
        """With the privileges that the manual gives for its template and its storage."""
        await self.add_vm(vmid, name, node, storage, **config)
        await self.root("POST", f"/nodes/{node}/qemu/{vmid}/template")
        granted = self.access.granted
        granted.setdefault(f"/vms/{vmid}", set(granted["/vms/9000"]))
        granted.setdefault(f"/storage/{storage}", set(granted[f"/storage/{LOCAL}"]))

    async def vms(self):
        """By id, templates included."""
        return {vm["vmid"]: vm for vm in await self.root("GET", "/cluster/resources", type="vm")}

    async def machines(self):
        return {vm["name"]: vm for vm in (await self.vms()).values() if not vm["template"]}

    async def on(self, vmid, method, end, **values):
        node = (await self.vms())[int(vmid)]["node"]
        return await self.root(method, f"/nodes/{node}/qemu/{vmid}{end}", **values)

    async def config(self, vmid):
        return await self.on(vmid, "GET", "/config")

    async def halt(self, vmid):
        await self.on(vmid, "POST", "/status/stop")

    async def destroy(self, vmid):
        if (await self.config(vmid)).get("lock"):
            await self.on(vmid, "POST", "/status/start")
        await self.halt(vmid)
        await self.on(vmid, "PUT", "/config", protection=0)
        await self.on(vmid, "DELETE", "")
        self.access.pools.pop(int(vmid), None)

    async def seed(self, vmid):
        """The ISO image in the VM's drive, byte for byte as it was uploaded."""
        config, node = await self.config(vmid), (await self.vms())[int(vmid)]["node"]
        (volume,) = [v.split(",")[0] for v in map(str, config.values()) if ":iso/" in v]
        return self.seeds[node, volume]

    async def user_data(self, vmid):
        return in_seed(await self.seed(vmid), "user-data")

    async def measure(self):
        """Collect statistics, as each node does every ten seconds."""
        self._measured = await self.vms()

    async def settle(self):
        for upid in list(self._unfinished):
            await self._finish(upid)

    # What the token does and sees.

    async def handle(self, request):
        path = request.rel_url.raw_path.removeprefix("/api2/json")
        self.requests.append(f"{request.method} {unquote(path)}")
        number = len(self.requests)
        try:
            response = web.json_response({"data": await self._answer(request, path)})
        except Refusal as refusal:
            if refusal.status == 400 and "already exists" not in str(refusal.errors):
                self.faults.append(f"{self.requests[-1]}: {refusal.errors}")
            # Before version 8.4, the cause is only in the status line.
            body = {"data": None} | ({"errors": refusal.errors} if refusal.errors else {})
            response = web.json_response(body, status=refusal.status, reason=refusal.message)
        except ConnectionError:
            raise
        except Exception:
            self.faults.append(traceback.format_exc())
            raise
        if number == self.hangs_at:
            self.hung.set()
            await self._closing.wait()
        if number == self.loses:
            request.transport.abort()
        return response

    async def _answer(self, request, path):
        if request.headers.get("Authorization") != f"PVEAPIToken={TOKEN}":
            raise Refusal(401, "authentication failure")
        method, body = request.method, await request.read()
        assert "Transfer-Encoding" not in request.headers and not (method == "DELETE" and body)
        form, place = self.access.resolve(path)
        place = {key: unquote(value) for key, value in place.items()}
        if form.endswith("/upload"):
            _, content, name, _ = UPLOAD.fullmatch(body).groups()
            values = {"content": content.decode(), "filename": name.decode()}
        else:
            values = {**request.query, **await request.post()}
        self.access.check(method, form, values | place)
        if place.get("node") in self.offline:
            raise Refusal(595, "No route to host")
        if method == "GET":
            return await self._read(form, path, place, values)

        async def work():
            for end, statuses in self.failing.items():
                if path.endswith(end) and statuses:
                    raise Refusal(500, statuses.pop(0))
            if form.endswith("/upload"):
                self.seeds[place["node"], f"{place['storage']}:iso/{values['filename']}"] = (
                    UPLOAD.fullmatch(body)[4]
                )
                kind = {"Content-Type": request.headers["Content-Type"]}
                return await self.root(method, path, body, kind)
            return await self._write(method, form, path, place, values)

        await self._check_write(method, form, place, values)
        if form.endswith("/config") or not (self.slow or self.failing):
            return await work()
        upid = f"UPID:{place['node']}:{next(self._numbers):08X}:0:0:task::hostler@pve!ci:"
        self._unfinished[upid] = work
        if form.endswith("/clone"):
            self._cloning[upid] = int(values["newid"])
        return upid

    async def _finish(self, upid):
        try:
            self._tasks[upid] = await self._outcome(await self._unfinished.pop(upid)())
        except Refusal as refusal:
            self._tasks[upid] = refusal.message
        self._cloning.pop(upid, None)

    async def _outcome(self, upid):
        task = await self.root("GET", f"/nodes/{upid.split(':')[1]}/tasks/{upid}/status")
        return task["exitstatus"].replace("OK", "WARNINGS: 1")

    async def _read(self, form, path, place, values):
        held = self.access.held
        if place.get("upid") in self._unfinished:
            await self._finish(place["upid"])
            return {"status": "running"}
        if place.get("upid") in self._tasks:
            return {"status": "stopped", "exitstatus": self._tasks[place["upid"]]}
        if form == "/nodes/{node}/tasks":
            here = [upid for upid in self._cloning if upid.split(":")[1] == place["node"]]
            return [{"upid": upid, "type": "qmclone", "status": "RUNNING"} for upid in here]
        if form == "/access/permissions":
            paths = [values["path"]] if "path" in values else self.access.granted
            return {each: dict.fromkeys(held(each), 1) for each in paths}
        if form == "/cluster/nextid":
            if int(vmid := values["vmid"]) in {*await self.vms(), *self._cloning.values()}:
                errors = {"vmid": f"VM {vmid} already exists"}
                raise Refusal(400, "Parameter verification failed.", errors)
            return vmid
        answer = await self.root("GET", path, **values)
        if form == "/cluster/resources":
            return list(filter(None, map(self._resource, answer)))
        if form == "/nodes/{node}/qemu":
            return [vm for vm in answer if "VM.Audit" in held(f"/vms/{vm['vmid']}")]
        if form == f"{STORAGE}/content":
            return [each for each in answer if (place["node"], each["volid"]) in self.seeds]
        if form == "/pools":
            return [pool for pool in answer if "Pool.Audit" in held(f"/pool/{pool['poolid']}")]
        return answer

    def _resource(self, item):
        held, node = self.access.held, item["node"]
        bare = {key: item[key] for key in ("id", "type", "node", "vmid", "lock") if key in item}
        if item["type"] == "node":
            seen = node not in self.offline and "Sys.Audit" in held(f"/nodes/{node}")
            status = "offline" if node in self.offline else "online"
            return bare | {"status": status} | (self.nodes[node] if seen else {})
        if item["type"] == "storage":
            item["shared"] = int(item["storage"] == SHARED)
            item["status"] = "unknown" if node in self.offline else "available"
            item["disk"] = item["maxdisk"] * ((node, item["storage"]) in self.full)
            return "Datastore.Audit" in held(f"/storage/{item['storage']}") and item
        measured = self._measured.get(item["vmid"], {"status": "unknown"})
        return "VM.Audit" in held(f"/vms/{item['vmid']}") and measured | bare

    async def _check_write(self, method, form, place, values):
        if form == f"{STORAGE}/content/{{volume}}":
            self.access.require(f"/storage/{place['storage']}", "Datastore.Allocate")
        if not form.startswith(VM):
            return
        config = await self.root("GET", f"{VM}/config".format(**place))
        if form.endswith("/clone"):
            self.access.check_clone(config)
            drives = [value for value in map(str, config.values()) if re.match(r"[\w-]+:", value)]
            if "target" in values and not all(each.startswith(SHARED) for each in drives):
                raise Refusal(500, "can't clone VM to node (VM uses local storage)")
        elif form.endswith("/config"):
            self.access.check_config(place["vmid"], config, values)
        elif form.endswith("/suspend"):
            self.access.require(f"/vms/{place['vmid']}", "VM.Config.Disk")

    async def _write(self, method, form, path, place, values):
        node, vmid = place["node"], int(place.get("vmid", 0))
        if vmid and vmid not in await self.vms():
            raise Refusal(500, f"Configuration file 'qemu-server/{vmid}.conf' does not exist")
        if form == VM and vmid in self._linked.values():
            raise Refusal(500, f"base volume 'base-{vmid}-disk-0' is still in use by linked cloned")
        if form.endswith("/start"):
            for value in map(str, (await self.config(vmid)).values()):
                if ":iso/" in value and (node, value.split(",")[0]) not in self.seeds:
                    raise Refusal(500, f"volume '{value}' does not exist")
        answer = await self.root(method, path, **values)
        if form.endswith("/clone") and (new := int(values["newid"])) in await self.vms():
            self.access.pools[new] = values.get("pool")
            if values.get("full") != "1" and SHARED in (await self.config(new))["scsi0"]:
                self._linked[new] = vmid
        elif form == VM and vmid not in await self.vms():
            self.access.pools.pop(vmid, None)
            self._linked.pop(vmid, None)
        elif form.endswith("/resize"):
            drive = (await self.config(vmid))[values["disk"]]
            grown = re.sub(r"size=\w+", f"size={values['size']}", drive)
            await self.on(vmid, "PUT", "/config", **{values["disk"]: grown})
        elif form.endswith("/migrate"):
            await self.migrate(vmid, values["target"])
        elif "volume" in place:
            self.seeds.pop((node, place["volume"]), None)
        return answer

    async def migrate(self, vmid, node):
        """Move a stopped VM, by way of a copy."""
        name = (await self.config(vmid))["name"]
        await self.on(vmid, "POST", "/clone", newid=999, name=name)
        await self.on(vmid, "DELETE", "")
        await self.on(999, "POST", "/clone", newid=vmid, name=name, target=node, pool=POOL)
        await self.on(999, "DELETE", "")
