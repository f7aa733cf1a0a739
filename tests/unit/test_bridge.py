"""The steps towards a namespace's Service and EndpointSlice for the shared responder."""

import msgspec
import pytest
from msgspec.structs import replace

from solvers.http01 import bridge_objects
from solvers.kube.errors import ApiError
from solvers.model.outcomes import Instant
from solvers.model.resources import Endpoint, EndpointSlice, Untyped
from solvers.model.settings import Settings
from solvers.rules.bridge import Site, Upkeep, Write, after, next_step

SETTINGS = Settings("own", "own")
BRIDGE = bridge_objects.bridge_for("own", "shop", "", {})
OLD, NEW = (Endpoint((address,)) for address in ("10.0.0.1", "10.0.0.2"))
NOW = Instant(0.0, 0.0)


def service(spec=None, **metadata):
    manifest = bridge_objects.service(BRIDGE, "shop", SETTINGS)
    manifest["metadata"] |= {"uid": "uid-12345"} | metadata
    manifest["spec"] |= spec or {}
    return msgspec.convert(manifest, Untyped)


def leading_to(*replicas, **changes):
    manifest = bridge_objects.endpoint_slice(service().metadata, replicas, SETTINGS)
    return msgspec.convert(manifest | changes, EndpointSlice)


WHOLE = Site(SETTINGS, "shop", BRIDGE, service(), leading_to(OLD), (OLD,))
ABSENT = replace(WHOLE, service=None, endpoint_slice=None)
CASES = {
    "the Service comes first": (ABSENT, "Create Service"),
    "then its slice": (replace(WHOLE, endpoint_slice=None), "Create EndpointSlice"),
    "a whole one is left alone": (WHOLE, "Done"),
    "it follows the replicas": (replace(WHOLE, replicas=(NEW,)), "Patch EndpointSlice"),
    "with none ready it keeps the last": (replace(WHOLE, replicas=()), "Presenting"),
    "another port is put right": (
        replace(WHOLE, endpoint_slice=leading_to(OLD, ports=[{"name": "http", "port": 8089}])),
        "Patch EndpointSlice",
    ),
    "a Service that gained a selector is replaced": (
        replace(WHOLE, service=service({"selector": {"app": "x"}})),
        "Delete Service",
    ),
    "and one that lost its port": (
        replace(WHOLE, service=service({"ports": []})),
        "Delete Service",
    ),
    "one that nobody wants goes": (replace(WHOLE, wanted=None), "Delete Service"),
    "a stranger with its name is named": (replace(WHOLE, service=service(labels={})), "NameTaken"),
    "and never deleted": (replace(WHOLE, wanted=None, service=service(labels={})), "Done"),
    "nor is a copy in another namespace": (
        replace(WHOLE, wanted=None, service=service(namespace="restored")),
        "Done",
    ),
}


def told(step):
    if isinstance(step, Write):
        return f"{type(step).__name__} {step.kind}"
    return getattr(step, "reason", "Done")


@pytest.mark.parametrize(("site", "expected"), CASES.values(), ids=list(CASES))
def test_next_step(site, expected):
    assert told(next_step(site, Upkeep(), NOW)) == expected


def pauses(site, error, count):
    """When each write leaves the site as it was: the waits between writes, and the last upkeep."""
    upkeep, now, waits = Upkeep(), NOW, []
    while len(waits) < count:
        if isinstance(step := next_step(site, upkeep, now), Write):
            upkeep = after(site, upkeep, step, error, now)
        else:
            waits.append((step.reason, step.retry_after))
            now = Instant(0.0, now.steady + step.retry_after)
    return waits, upkeep


def test_what_keeps_being_undone_is_put_back_ever_more_slowly_but_new_replicas_never_wait():
    unsliced = replace(WHOLE, endpoint_slice=None)
    waits, upkeep = pauses(unsliced, None, 10)

    assert waits == [("ChangeReverted", 4.0 * 2**count) for count in range(10)]
    moved = replace(WHOLE, replicas=(NEW,))
    assert told(next_step(moved, upkeep, NOW)) == "Patch EndpointSlice"


def test_a_refusal_is_named_and_retried_with_a_back_off():
    waits, _ = pauses(ABSENT, ApiError(403, "exceeded quota: q, requested: services=1"), 3)
    assert waits == [("QuotaExceeded", 2.0), ("QuotaExceeded", 4.0), ("QuotaExceeded", 8.0)]


def test_a_refused_node_port_is_tried_again_at_once_without():
    first = next_step(ABSENT, Upkeep(), NOW)
    refusal = ApiError(403, "exceeded quota: q, requested: services.nodeports=1")
    second = next_step(ABSENT, after(ABSENT, Upkeep(), first, refusal, NOW), NOW)
    assert [step.manifest["spec"]["type"] for step in (first, second)] == ["NodePort", "ClusterIP"]
