"""A proxy that gives moto the habits of a real region, as AWS documents them.

It adds credentials, permissions, client tokens, request limits, sold-out capacity, lag, lost
replies, spot notices, prices, consoles, and with `vms` a machine that boots each instance's data.
"""

import asyncio
import base64
import json
import time
from collections import defaultdict
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from xml.etree import ElementTree

import aiohttp
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from tests.providers.ec2 import prices
from tests.providers.ec2.wire import Refusal, flat, parsed, replace_child, take_tables, values, xml
from tests.providers.support import from_docs
from tests.services.ec2 import ACCOUNT, KEYS, NEW, REGION

# Burst and refill a second, for each action.
LIMITS = {"TerminateInstances": (100, 5), "StartInstances": (5, 2)}
OF_READS, OF_WRITES = (100, 20), (50, 5)
ALSO_NEEDS = {
    "CreateFleet": {"ec2:RunInstances", "ec2:CreateTags"},
    "CreateImage": {"ec2:CreateTags"},
    "CreateLaunchTemplate": {"ec2:CreateTags"},
    "CreateSecurityGroup": {"ec2:CreateTags"},
}
PASSING = {"running": "pending", "stopped": "stopping", "terminated": "shutting-down"}
TEMPLATE = "LaunchTemplateConfigs.1.LaunchTemplateSpecification"
OVERRIDES = "LaunchTemplateConfigs.1.Overrides"
HANG_UP = object()
SERVICES = {"": "ec2", "AmazonSSM": "ssm", "AWSPriceListService": "pricing"}  # by X-Amz-Target


@dataclass
class Instance:
    market: str
    choice: dict  # the override that it was made from
    template: dict
    user_data: bytes
    tags: dict
    state: str = "running"
    made_at: float = field(default_factory=time.monotonic)
    changed_at: float = field(default_factory=time.monotonic)
    reason: str = ""  # for its end, if no call ended it
    noticed: bool = False
    endpoint: str = "enabled"  # of its metadata service
    endpoint_at: float = 0.0
    console_reads: int = 0
    vm: object = None


class Region:
    def __init__(self, moto, session):
        self.moto, self.session = moto, session
        self.url = ""
        self.account = ACCOUNT  # that the keys are of
        policies = map(json.loads, from_docs("providers/ec2.md", "json"))
        statements = [each for policy in policies for each in policy["Statement"]]
        self.allowed = {action for statement in statements for action in statement["Action"]}
        conditions = [each.get("Condition", {}).get("StringEquals", {}) for each in statements]
        self.may_tag = {
            action for each in conditions for action in each.get("ec2:CreateAction", ())
        }
        self.installations = [  # for each condition on that tag, the values that it accepts
            accepted for each in conditions for key, accepted in each.items() if "Tag/" in key
        ]
        self.profiles = {"ci"}  # the instance profiles that exist
        self.image_state = "available"  # of the AMIs that are made
        self.images = set()
        self.lag = 0.0  # for this long a new instance is unknown, and a change of state under way
        self.launch_time = 0.0
        self.page = 1000
        self.limit_scale = 1.0
        self.nitro = True
        self.parameters = {}  # AWS's public ones, which moto lets nobody write
        self.not_offered = set()  # instance types that its zones lack
        self.has_prices = asyncio.Event()  # until it is set, the price list hangs
        self.has_prices.set()
        self.early_reads = 0  # of each instance's console, before EC2 has posted its output
        self.vms, self.shared = None, ()
        self.sold_out = lambda market, choice: False
        self.troubles = defaultdict(list)  # by action: a Refusal in its place, or HANG_UP after it
        self.calls = []  # action, form, time
        self.instances = {}
        self._templates, self._fleets, self._buckets = {}, {}, {}
        self._powering = asyncio.Lock()

    def provider_config(self, **keys):
        usual = {"region": REGION, "endpoint": self.url, "image": NEW, "instance_types": "m5.large"}
        return {"kind": "ec2", **usual, **KEYS, **keys}

    def sent(self, action):
        return [form for name, form, _ in self.calls if name == action and "DryRun" not in form]

    async def end(self, ref, reason):
        """Terminate it from within, or as EC2 itself would."""
        await asyncio.to_thread(self.moto.ec2.terminate_instances, InstanceIds=[ref])
        self.instances[ref].reason = reason
        await self._becomes(self.instances[ref], "terminated")

    async def halt(self, ref):
        behaviour = "LaunchTemplateData.InstanceInitiatedShutdownBehavior"
        if self.instances[ref].template.get(behaviour) == "terminate":
            await self.end(ref, "Client.InstanceInitiatedShutdown")
        else:
            await asyncio.to_thread(self.moto.ec2.stop_instances, InstanceIds=[ref])
            await self._becomes(self.instances[ref], "stopped")

    async def handle(self, request):
        service = SERVICES[request.headers.get("X-Amz-Target", "").partition(".")[0]]
        form = dict(await request.post()) if service == "ec2" else {}
        action = form.get("Action") or request.headers["X-Amz-Target"].partition(".")[2]
        self.calls.append((action, dict(form), time.monotonic()))
        trouble = self.troubles[action].pop(0) if self.troubles[action] else None
        try:
            self._admit(service, action, request.headers["Authorization"])
            if isinstance(trouble, Refusal):
                raise trouble
            if service == "pricing":
                assert "/us-east-1/pricing/" in request.headers["Authorization"]
                body = json.loads(await request.read())
                await self.has_prices.wait()
                return prices.get_products(body)
            if service == "ssm":
                if value := self.parameters.get(json.loads(await request.read()).get("Name")):
                    return web.json_response({"Parameter": {"Value": value}})
                status, text = await self._post(request, await request.read())
                return web.Response(status=status, text=text)
            answer = self._dry_run if "DryRun" in form else getattr(self, action, self._forward)
            text = await answer(request, form)
        except Refusal as refusal:
            return prices.refusal(refusal) if service == "pricing" else refusal.reply()
        finally:
            if trouble is HANG_UP:  # a refusal is lost too, as that of a racer's duplicate rule
                request.transport.abort()
        return web.Response(text=text)

    def _admit(self, service, action, authorization):
        if f"Credential={KEYS['access_key_id']}/" not in authorization:
            raise Refusal("AuthFailure", "The access credentials could not be validated", 401)
        if lacking := {f"{service}:{action}", *ALSO_NEEDS.get(action, ())} - self.allowed:
            message = f"Not authorized to perform: {min(lacking)}. Encoded message: {'x' * 900}"
            raise Refusal("UnauthorizedOperation", message, 403)
        if action in ALSO_NEEDS and action not in self.may_tag:
            raise Refusal("UnauthorizedOperation", "Not authorized to perform: ec2:CreateTags", 403)
        usual = OF_READS if action.startswith(("Describe", "Get")) else OF_WRITES
        burst, refill = (each * self.limit_scale for each in LIMITS.get(action, usual))
        now = time.monotonic()
        tokens, then = self._buckets.get(action, (burst, now))
        if (tokens := min(burst, tokens + (now - then) * refill)) < 1:
            raise Refusal("RequestLimitExceeded", "Request limit exceeded.", 503)
        self._buckets[action] = tokens - 1, now

    async def _post(self, request, data):
        kept = ("Authorization", "Content-Type", "X-Amz-Target")
        headers = {name: request.headers[name] for name in kept if name in request.headers}
        headers["x-moto-account-id"] = self.account
        async with self.session.post(self.moto.url, data=data, headers=headers) as reply:
            return reply.status, await reply.text()

    async def _forward(self, request, form):
        status, text = await self._post(request, form)
        if status != 200:
            error = parsed(text).find(".//Error")
            raise Refusal(error.findtext("Code"), error.findtext("Message"), status)
        return text

    async def _dry_run(self, request, form):
        name = form.get(f"{TEMPLATE}.LaunchTemplateName")
        if name and name not in self._templates:
            raise Refusal("InvalidLaunchTemplateName.NotFoundException")
        if form["Action"] == "RunInstances":
            template = self._templates[form["LaunchTemplate.LaunchTemplateName"]]
            profile = template["LaunchTemplateData.IamInstanceProfile.Name"]
            if profile not in self.profiles:
                message = f"Value ({profile}) for parameter iamInstanceProfile.name is invalid."
                raise Refusal("InvalidParameterValue", message)
        if form["Action"] in ("CreateFleet", "RunInstances"):
            raise Refusal("DryRunOperation", status=412)
        return await self._forward(request, form)

    def _known(self, ref):
        instance = self.instances.get(ref)
        if instance is None or time.monotonic() < instance.made_at + self.lag:
            raise Refusal("InvalidInstanceID.NotFound", f"The instance ID '{ref}' does not exist")
        return instance

    def _shown(self, instance):
        settled = time.monotonic() >= instance.changed_at + self.lag
        return instance.state if settled else PASSING[instance.state]

    async def _becomes(self, instance, state):
        if instance.state != state:
            instance.state, instance.changed_at = state, time.monotonic()
            assert state != "running" or instance.endpoint == "enabled", "it boots with no metadata"
            if vm := instance.vm:
                await {"running": vm.start, "stopped": vm.stop, "terminated": vm.stop}[state]()

    async def CreateLaunchTemplate(self, request, form):
        self._templates[form["LaunchTemplateName"]] = form
        return await self._forward(request, form)

    async def CreateFleet(self, request, form):
        if len(token := form["ClientToken"]) > 64:
            raise Refusal("InvalidParameterValue", "ClientToken is too long")
        if token not in self._fleets:
            self._fleets[token] = form, asyncio.create_task(self._launch(request, dict(form)))
        first, launch = self._fleets[token]
        if first != form:
            raise Refusal("IdempotentParameterMismatch")
        return await asyncio.shield(launch)

    async def _launch(self, request, form):
        data = base64.b64decode(form[f"{TEMPLATE}.LaunchTemplateSpecificationUserData"])
        if len(data) > 16384:
            raise Refusal("InvalidParameterValue", "User data is limited to 16384 bytes")
        choices = sorted(take_tables(form, OVERRIDES), key=lambda c: float(c.get("Priority", 0)))
        pools = [(choice.get("InstanceType"), await self._zone(choice)) for choice in choices]
        if len(set(pools)) < len(pools):
            raise Refusal("InvalidFleetConfig", "It contains duplicate instance pools.")
        market, errors = form["TargetCapacitySpecification.DefaultTargetCapacityType"], []
        done = asyncio.create_task(asyncio.sleep(self.launch_time))
        for choice in choices:
            if code := self.sold_out(market, choice):
                errors.append({"errorCode": code, "errorMessage": "None left", "lifecycle": market})
                continue
            reply = parsed(await self._forward(request, form | flat(OVERRIDES, [choice])))
            template = self._templates[form[f"{TEMPLATE}.LaunchTemplateName"]]
            tags = {tag["Key"]: tag["Value"] for tag in take_tables(form, "TagSpecification.1.Tag")}
            instance = Instance(market, choice, template, data, tags)
            if self.vms:
                instance.vm = await self.vms.boot(data, *self.shared)
            self.instances[reply.findtext(".//instanceIds/item")] = instance
            break
        else:
            reply = parsed(xml("CreateFleetResponse", {"fleetInstanceSet": []}))
        replace_child(reply, "errorSet", errors)
        await done
        return ElementTree.tostring(reply, "unicode")

    async def _zone(self, choice):
        if subnet := choice.get("SubnetId"):
            reply = await asyncio.to_thread(self.moto.ec2.describe_subnets, SubnetIds=[subnet])
            return reply["Subnets"][0]["AvailabilityZone"]
        return None

    async def DescribeInstances(self, request, form):
        async with self._powering:
            for ref, instance in list(self.instances.items()):
                if instance.vm and instance.state == "running" and not await instance.vm.running():
                    await self.halt(ref)
        filters = take_tables(form, "Filter")
        if sum(len(values(each, "Value")) for each in filters) > 200:
            raise Refusal("FilterLimitExceeded")
        by_state = [each for each in filters if each["Name"] == "instance-state-name"]
        form |= flat("Filter", [each for each in filters if each not in by_state])
        form["MaxResults"] = str(min(self.page, int(form["MaxResults"])))
        reply = parsed(await self._forward(request, form))
        for reservation in list(reservations := reply.find("reservationSet")):
            item = reservation.find("instancesSet/item")
            try:
                instance = self._known(item.findtext("instanceId"))
            except Refusal:
                reservations.remove(reservation)
                continue
            item.find("instanceState/name").text = state = self._shown(instance)
            applied = time.monotonic() >= instance.endpoint_at + self.lag
            metadata = {"httpEndpoint": instance.endpoint}
            metadata["state"] = "applied" if applied else "pending"
            replace_child(item, "metadataOptions", metadata)
            if reason := instance.reason:
                replace_child(item, "stateReason", {"code": reason, "message": f"{reason}: ended"})
            if any(state not in values(each, "Value") for each in by_state):
                reservations.remove(reservation)
        return ElementTree.tostring(reply, "unicode")

    async def _change(self, request, form, state, allowed):
        """One instance that cannot change fails the whole call."""
        async with self._powering:
            instances = {ref: self._known(ref) for ref in values(form, "InstanceId")}
            for ref, instance in instances.items():
                if "hostler:installation" not in instance.tags:  # the policy's condition
                    raise Refusal("UnauthorizedOperation", f"Not authorized on {ref}", 403)
                if allowed and self._shown(instance) not in (*allowed, state, PASSING[state]):
                    raise Refusal("IncorrectInstanceState", f"'{ref}' is not in a state for that")
                if state == "stopped" and instance.market == "spot":
                    raise Refusal("UnsupportedOperation", f"'{ref}' is a one-time Spot Instance")
                if state == "running" and (code := self.sold_out(instance.market, instance.choice)):
                    raise Refusal(code, status=500)
            await self._forward(request, form)
            items = []
            for ref, instance in instances.items():
                now = self._shown(instance) if instance.state == state else PASSING[state]
                items.append({"instanceId": ref, "currentState": {"name": now}})
                await self._becomes(instance, state)
        return xml(f"{form['Action']}Response", {"instancesSet": items})

    async def TerminateInstances(self, request, form):
        return await self._change(request, form, "terminated", ())

    async def StopInstances(self, request, form):
        return await self._change(request, form, "stopped", ("running",))

    async def StartInstances(self, request, form):
        return await self._change(request, form, "running", ("stopped",))

    async def ModifyInstanceMetadataOptions(self, request, form):
        instance = self._known(form["InstanceId"])
        if self._shown(instance) not in ("running", "stopped"):
            raise Refusal("IncorrectInstanceState", "It is neither running nor stopped")
        if instance.endpoint != form["HttpEndpoint"]:
            instance.endpoint, instance.endpoint_at = form["HttpEndpoint"], time.monotonic()
        options = {"state": "pending", "httpEndpoint": instance.endpoint}
        return xml("ModifyInstanceMetadataOptionsResponse", {"instanceMetadataOptions": options})

    async def CreateImage(self, request, form):
        """moto cannot tag the snapshots."""
        if self._shown(self._known(form["InstanceId"])) not in ("running", "stopped"):
            raise Refusal("IncorrectInstanceState", "It is neither running nor stopped")
        kinds = take_tables(form, "TagSpecification")
        of_image = [each for each in kinds if each["ResourceType"] == "image"]
        text = await self._forward(request, form | flat("TagSpecification", of_image))
        self.images.add(ami := parsed(text).findtext("imageId"))
        found = await asyncio.to_thread(self.moto.ec2.describe_images, ImageIds=[ami])
        snapshots = [
            each["Ebs"]["SnapshotId"] for each in found["Images"][0]["BlockDeviceMappings"]
        ]
        for kind in (each for each in kinds if each["ResourceType"] == "snapshot"):
            tags = take_tables(kind, "Tag")
            await asyncio.to_thread(self.moto.ec2.create_tags, Resources=snapshots, Tags=tags)
        return text

    async def DescribeImages(self, request, form):
        reply = parsed(await self._forward(request, form))
        for item in reply.find("imagesSet"):
            if item.findtext("imageId") in self.images:
                item.find("imageState").text = self.image_state
        return ElementTree.tostring(reply, "unicode")

    async def DescribeInstanceTypes(self, request, form):
        if int(form.get("MaxResults", 100)) > 100:
            raise Refusal("InvalidMaxResults")
        return await self._forward(request, form)

    async def DescribeInstanceTypeOfferings(self, request, form):
        reply = parsed(await self._forward(request, form))
        for item in list(offerings := reply.find("instanceTypeOfferingSet")):
            if item.findtext("instanceType") in self.not_offered:
                offerings.remove(item)
        return ElementTree.tostring(reply, "unicode")

    async def DescribeSpotPriceHistory(self, request, form):
        return prices.spot_price_history(form)

    async def DescribeSpotInstanceRequests(self, request, form):
        (wanted,) = take_tables(form, "Filter")
        assert wanted["Name"] == "status-code"
        items = [
            {"instanceId": ref, "status": {"code": code}}
            for ref, instance in self.instances.items()
            for code in ["marked-for-termination" if instance.noticed else "fulfilled"]
            if instance.market == "spot" and code in values(wanted, "Value")
        ]
        return xml("DescribeSpotInstanceRequestsResponse", {"spotInstanceRequestSet": items})

    async def GetConsoleOutput(self, request, form):
        instance = self._known(form["InstanceId"])
        if "Latest" in form and not self.nitro:
            raise Refusal("UnsupportedOperation")
        text = await instance.vm.console() if instance.vm else "Linux version"
        instance.console_reads += 1
        text = text if instance.console_reads > self.early_reads else ""
        output = base64.b64encode(text.encode()[-65536:]).decode()
        return xml("GetConsoleOutputResponse", {"output": output})


@asynccontextmanager
async def running_region(moto):
    async with aiohttp.ClientSession() as session:
        region = Region(moto, session)
        async with RawTestServer(region.handle) as server:
            region.url = f"http://127.0.0.1:{server.port}"
            yield region
