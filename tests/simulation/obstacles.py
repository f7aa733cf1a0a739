"""Faults that last until someone acts. The status must name each, and the retries must slow."""

from contextlib import contextmanager

from solvers.kube.errors import ApiError
from tests.simulation.cluster import owner


@contextmanager
def _deleting_all(world, doomed, reason):
    def delete(obj):
        world.guarantees.note_damage(world.issuers.requests[owner(obj)].authorization)
        world.api.delete(doomed, obj)

    def on_change(plural, old, new):
        if plural == doomed and not old and owner(new):
            world.loop.after(0.04, delete, new)

    world.api.observers.append(on_change)
    yield reason
    world.api.observers.remove(on_change)


def pod_killer(world):
    return _deleting_all(world, "pods", "PodKeepsDying")


def service_pruner(world):
    return _deleting_all(world, "services", "ChangeReverted")


@contextmanager
def full_quota(world):
    def admit(plural, obj):
        if plural == "pods" and world.actor:
            raise ApiError(403, f"exceeded quota: pods, used: pods={world.api.version}")

    before, world.api.admit = world.api.admit, admit
    yield "QuotaExceeded"
    world.api.admit = before


@contextmanager
def missing_image(world):
    world.cluster.image_is_missing = True
    yield "ImagePullFailed"
    world.cluster.image_is_missing = False
    for pod in world.api.all("pods"):
        world.cluster.start_pod(pod)


@contextmanager
def revoked_key(world):
    world.zone.refuses_credentials = True
    yield "CredentialsRefused"
    world.zone.refuses_credentials = False


@contextmanager
def wrong_zone(world):
    """The provider takes each record, into a zone that the public does not see."""
    world.zone.takes_records = False
    yield "RecordNotVisible"
    world.zone.takes_records = True


OBSTACLES = {
    "HTTP-01": (pod_killer, service_pruner, full_quota, missing_image),
    "DNS-01": (revoked_key, wrong_zone),
}
