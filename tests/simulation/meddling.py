"""The faults that are other parties' doing: to solver objects, records, Secrets and Challenges."""

import math
from dataclasses import replace

from msgspec.json import decode, encode

from solvers.http01.objects import DOMAIN_LABEL
from tests.simulation.cluster import PATH, SOLVER_OBJECTS, is_serving, owner, paths, uid
from tests.simulation.issuers import SHARED_INGRESS, site_path

RIVAL = "cert-manager-challenges"


def _victim(world, plurals=SOLVER_OBJECTS, wanted=owner):
    found = [(plural, obj) for plural in plurals for obj in world.api.all(plural) if wanted(obj)]
    if not found:
        return None, None
    plural, obj = world.random.choice(found)
    world.note("hits", plural, uid(obj))
    return plural, obj


def evict_pod(world):
    if pod := _victim(world, ["pods"])[1]:
        world.cluster.evict(pod)


def lose_node(world):
    if pod := _victim(world, ["pods"], lambda pod: owner(pod) and is_serving(pod))[1]:
        world.cluster.lose_node(pod)


def delete_solver_object(world):
    plural, obj = _victim(world)
    if obj:
        world.api.delete(plural, obj, world.random.choice((None, 0)))


def strip_labels(world):
    def journalled(obj):
        leases = world.api.all("leases")
        return any(f'"{uid(obj)}"' in str(lease["metadata"]["annotations"]) for lease in leases)

    plural, obj = _victim(world, wanted=lambda o: uid(o) in world.ownership.made and journalled(o))
    if obj:
        world.api.change(plural, obj, {"metadata": {"labels": None}})


def misdirect(world):
    """Our Service or route stays, and is changed to lead elsewhere."""
    plural, obj = _victim(world, ("services", "ingresses", "httproutes"))
    if plural == "services":
        world.api.change(plural, obj, {"spec": {"selector": {DOMAIN_LABEL: "other"}}})
    elif obj:
        service = next(paths(obj))[2]
        spec = decode(encode(obj["spec"]).replace(service.encode(), b"other"))
        world.api.change(plural, obj, {"spec": spec})


def _copy(world, plural, obj, **metadata):
    metadata = {name: obj["metadata"].get(name, {}) for name in ("namespace", "labels")} | metadata
    authorization = world.issuers.requests[owner(obj)].authorization
    return world.add_foreign(plural, {**obj, "metadata": metadata}, authorization)


def take_the_name(world):
    """Someone else's object, labels and all, replaces ours for a while."""
    plural, obj = _victim(world)
    if obj:
        world.api.delete(plural, obj, 0)
        squatter = _copy(world, plural, obj, name=obj["metadata"]["name"])
        world.faults.later(world.random.choice((1, 30)), world.api.delete, plural, squatter, 0)


def duplicate(world):
    """As cert-manager makes them: owned by the Challenge, under a name of their own."""
    for plural in SOLVER_OBJECTS:
        for obj in world.api.all(plural):
            if owner(obj) and "labels" in obj["metadata"] and world.random.random() < 0.6:
                labels = obj["metadata"]["labels"].items()
                _copy(
                    world,
                    plural,
                    obj,
                    name=f"cm-acme-http-solver-{world.api.next_uid}",
                    labels={name: value for name, value in labels if "cert-manager" in name},
                    ownerReferences=obj["metadata"]["ownerReferences"],
                )


def add_stranger(world):
    """A pod with no owner, which our Service selects for a while."""
    if pod := _victim(world, ["pods"])[1]:
        stranger = _copy(world, "pods", pod, name=f"stranger-{world.api.next_uid}")
        world.cluster.start_pod(stranger)
        world.faults.later(world.random.choice((5, 30)), world.api.delete, "pods", stranger, 0)


def edit_shared_ingress(world):
    ingress = world.api.get("ingresses", world.random.choice(world.tenants), SHARED_INGRESS)
    first, *others = ingress["spec"]["rules"]
    entries = [*first["http"]["paths"], site_path(f"/page{world.api.version}")]
    rules = [first | {"http": {"paths": entries}}, *others]
    world.api.change("ingresses", ingress, {"spec": {"rules": rules}})


def revert_shared_ingress(world):
    """As a GitOps tool does: back to the user's own rule, with none of our paths."""
    ingress = world.api.get("ingresses", world.random.choice(world.tenants), SHARED_INGRESS)
    rule = ingress["spec"]["rules"][0]
    entries = [entry for entry in rule["http"]["paths"] if not entry["path"].startswith(PATH)]
    rules = [rule | {"http": {"paths": entries}}]
    world.api.change("ingresses", ingress, {"spec": {"rules": rules}})


def wipe_record(world):
    if request := _some_request(world):
        to = request.authorization
        if to.answer in world.zone.values(to.record):
            world.disturbances.note(to, "the record was wiped")
            world.zone.remove(to.record, to.answer)


def lose_credentials(world):
    seconds = world.random.choice((5, 50, 50, 700))
    world.endings.credentials_fail_for(seconds)
    for secret in world.api.all("secrets"):
        if secret["metadata"]["name"] == "dns":
            world.api.delete("secrets", secret)
    world.faults.later(seconds, world.issuers.create_secrets)


def _some_request(world):
    live = world.issuers.live()
    return world.random.choice(live) if live else None


def delete_challenge(world):
    if request := _some_request(world):
        world.issuers.delete(request)
    return request


def recreate_challenge(world):
    """Under the same name: for the same token, or for that of a new order."""
    if request := delete_challenge(world):
        to = request.authorization
        if world.random.random() < 0.3:
            to = world.ca.authorize(to.type, to.host)
        successor = replace(request, authorization=to)
        world.faults.later(world.random.choice((0, 0, 1, 20)), world.issuers.create, successor)


def share_token(world):
    """A second Challenge for one authorization, in the same namespace or another."""
    if (request := _some_request(world)) and not request.native:
        namespace, name = world.random.choice(world.tenants), f"twin-{world.api.next_uid}"
        world.issuers.create(replace(request, namespace=namespace, name=name))


def order_another(world):
    world.order()


def write_status_as_cert_manager(world):
    """Its own solver was left on, and is now turned off."""
    if (request := _some_request(world)) and not request.native:
        patch = {"status": {"reason": f"Waiting for challenge propagation ({world.loop.now})"}}
        world.api.patch("challenges", request.namespace, request.name, "status", patch, RIVAL)


def forge_field_manager(world, request=None):
    """The right to patch its own Challenge is all that a tenant needs for this."""
    if (request := request or _some_request(world)) and (obj := world.issuers.object_of(request)):
        world.api.change(request.plural, obj, world.api.managed_by(obj, RIVAL, "status"))


def delete_namespace(world, name):
    for plural in list(world.api.objects):
        for obj in world.api.all(plural):
            if name == obj["metadata"].get("namespace", obj["metadata"]["name"]):
                world.api.delete(plural, obj, 0)
    world.faults.forbid(name, math.inf)
