"""The faults that are other parties' doing: to solver objects, records, Secrets and Challenges."""

from dataclasses import replace

from tests.simulation.cluster import PATH, SOLVER_OBJECTS, is_serving, owner, paths, uid
from tests.simulation.issuers import SHARED_INGRESS, TENANTS, site_path


def _damage(world, plurals=SOLVER_OBJECTS, wanted=owner):
    """Some solver object, whose challenge is then excused a failed validation."""
    found = [(plural, obj) for plural in plurals for obj in world.api.all(plural) if wanted(obj)]
    if not found:
        return None, None
    plural, obj = world.random.choice(found)
    world.note("hits", plural, uid(obj))
    world.guarantees.note_damage(world.issuers.requests[owner(obj)].authorization)
    return plural, obj


def evict_pod(world):
    if pod := _damage(world, ["pods"])[1]:
        world.cluster.evict(pod)


def lose_node(world):
    if pod := _damage(world, ["pods"], lambda pod: owner(pod) and is_serving(pod))[1]:
        world.cluster.lose_node(pod)


def delete_solver_object(world):
    plural, obj = _damage(world)
    if obj:
        world.api.delete(plural, obj, world.random.choice((None, 0)))


def strip_labels(world):
    def journalled(obj):
        leases = world.api.all("leases")
        return any(f'"{uid(obj)}"' in str(lease["metadata"]["annotations"]) for lease in leases)

    plural, obj = _damage(world, wanted=lambda o: uid(o) in world.guarantees.made and journalled(o))
    if obj:
        world.api.change(plural, obj, {"metadata": {"labels": None}})


def _copy(world, plural, obj, **metadata):
    metadata = {name: obj["metadata"].get(name, {}) for name in ("namespace", "labels")} | metadata
    return world.add_foreign(plural, {**obj, "metadata": metadata})


def take_the_name(world):
    """Someone else's object, labels and all, replaces ours for a while."""
    plural, obj = _damage(world)
    if obj:
        world.api.delete(plural, obj, 0)
        squatter = _copy(world, plural, obj, name=obj["metadata"]["name"])
        world.faults.later(world.random.choice((1, 30)), _leave, world, plural, squatter, obj)


def _leave(world, plural, squatter, ousted):
    # As a faithful copy it may have been giving the answer.
    world.guarantees.note_damage(world.issuers.requests[owner(ousted)].authorization)
    world.api.delete(plural, squatter, 0)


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
                    name=f"cm-acme-http-solver-{world.api.version}",
                    labels={name: value for name, value in labels if "cert-manager" in name},
                    ownerReferences=obj["metadata"]["ownerReferences"],
                )


def edit_shared_ingress(world):
    ingress = world.api.get("ingresses", world.random.choice(TENANTS), SHARED_INGRESS)
    first, *others = ingress["spec"]["rules"]
    entries = [*first["http"]["paths"], site_path(f"/page{world.api.version}")]
    rules = [first | {"http": {"paths": entries}}, *others]
    world.api.change("ingresses", ingress, {"spec": {"rules": rules}})


def revert_shared_ingress(world):
    """As a GitOps tool does: back to the user's own rule, with none of our paths."""
    ingress = world.api.get("ingresses", world.random.choice(TENANTS), SHARED_INGRESS)
    for _, path, _ in paths(ingress):
        if path.startswith(PATH):
            world.guarantees.note_damage(world.ca.authorizations[path.removeprefix(PATH)])
    rule = ingress["spec"]["rules"][0]
    entries = [entry for entry in rule["http"]["paths"] if not entry["path"].startswith(PATH)]
    rules = [rule | {"http": {"paths": entries}}]
    world.api.change("ingresses", ingress, {"spec": {"rules": rules}})


def wipe_record(world):
    if request := _some_request(world):
        to = request.authorization
        if to.answer in world.zone.values(to.record):
            world.guarantees.note_damage(to)
            world.zone.remove(to.record, to.answer)


def lose_credentials(world):
    world.credentials_were_lost = True
    for secret in world.api.all("secrets"):
        if secret["metadata"]["name"] == "dns":
            world.api.delete("secrets", secret)
    world.faults.later(world.random.choice((5, 50, 50, 700)), world.issuers.create_secrets)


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
        namespace, name = world.random.choice(TENANTS), f"twin{world.api.version}"
        world.issuers.create(replace(request, namespace=namespace, name=name))


def order_another(world):
    world.order()
