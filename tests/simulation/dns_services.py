"""What writes to the model zone: three kinds of provider, and a webhook solver."""

from functools import partial

from msgspec.json import decode, encode

from providers import Capabilities, Config, Provider, Secret, TxtRecord
from providers.errors import (
    CredentialsRefused,
    ProviderError,
    ProviderTimeout,
    RecordRejected,
    Throttled,
)
from solvers.kube.errors import ApiError
from tests.simulation.loop import PROCESS
from tests.simulation.zone import SETTLE, TTL

_TIMEOUT = 60.0
_PROVIDER_FAILURES = {
    "refused": partial(Throttled, "Slow down.", 7.0),
    "failed": partial(ProviderError, "HTTP 500"),
    "lost": partial(ProviderError, "HTTP 502"),
    "silent": partial(ProviderTimeout, "No answer."),
}
_WEBHOOK_FAILURES = {
    "refused": partial(ApiError, 503, "service unavailable"),
    "lost": partial(ApiError, 0, "no answer from the API server: connection reset"),
    "silent": partial(ApiError, 0, "the API server did not answer in time"),
}


def _meets(world, obstacle, records):
    hosts = (record.name.removeprefix("_acme-challenge.") for record in records)
    return any(world.obstructs(obstacle, host) for host in hosts)


async def _write(replica, action, records, failures, slots=None):
    world, sent_at = replica.world, replica.world.loop.now
    world.ownership.on_provider_call(replica, action, records)

    def apply():
        for record in records:
            if action == "remove":
                world.zone.remove(record.name, record.value)
            elif _meets(world, "wrong_zone", [record]):
                world.zone.ever_added.add(record.value)
            else:
                world.zone.add(record.name, record.value, slots)
            world.accepts.on_provider_write(action, record, sent_at)
            world.pace.on_provider_write(action, record)
        return str(world.loop.now)

    hangs_for = _TIMEOUT * _meets(world, "hanging_provider", records)
    return await replica.call("provider", action, apply, failures, hangs_for=hangs_for)


async def call_webhook(replica, body):
    request = decode(body)["request"]
    record = TxtRecord(request["resolvedFQDN"][:-1], request["key"], TTL, request["dnsName"])
    action = "add" if request["action"] == "Present" else "remove"
    await _write(replica, action, [record], _WEBHOOK_FAILURES)
    return encode({"response": {"success": True}})


class _Config(Config):
    api_key: Secret
    account: str = ""


class Settling(Provider[_Config]):
    capabilities = Capabilities(batch_size=10, settle_seconds=SETTLE, ttl=TTL)

    async def add(self, zone, records):
        return await self._call("add", records)

    async def remove(self, zone, records):
        await self._call("remove", records)

    async def _call(self, action, records):
        replica = PROCESS.get()
        if _meets(replica.world, "revoked_key", records):
            replica.world.endings.credentials_fail_for(0)
            raise CredentialsRefused("The key was revoked.")
        if action == "add" and _meets(replica.world, "rejected_name", records):
            raise RecordRejected("That name may not be written.")
        slots = self.capabilities.values_per_name
        return await _write(replica, action, records, _PROVIDER_FAILURES, slots)


class Syncing(Settling):
    capabilities = Capabilities(batch_size=10, calls_per_second=5, ttl=TTL)

    async def in_sync(self, zone, change_id):
        world = PROCESS.get().world
        return world.loop.now >= float(change_id) + max(world.zone.lags)


class TwoSlots(Settling):
    capabilities = Capabilities(values_per_name=2, can_delete=False, settle_seconds=SETTLE, ttl=TTL)


PROVIDERS = {"settling": Settling, "syncing": Syncing, "two-slots": TwoSlots}
