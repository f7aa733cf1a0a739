"""Faults that last until someone acts. The models ask `world.obstructs` whether one is at work."""

from contextlib import contextmanager

from solvers.kube.errors import ApiError
from tests.simulation.checks.journals import LEADER_LEASE
from tests.simulation.cluster import owner

# For each, what the status must say.
_OF_THE_CA = {"failing_ca": ("CaUnavailable",), "hanging_ca": ("CaUnavailable",)}
_OF_THE_INSTALL = {"no_leases": ("QuotaExceeded",)}
OBSTACLES = {
    "HTTP-01": {
        "pod_killer": ("PodKeepsDying",),
        "service_pruner": ("ChangeReverted",),
        "full_quota": ("QuotaExceeded",),
        "no_right_to_create": ("AccessDenied",),
        "missing_image": ("ImagePullFailed",),
        "no_node": ("PodUnschedulable",),
        "stuck_node": ("ContainerFailing",),
        "unknown_names": ("NameNotResolved",),
        "unanswered_names": ("NameNotResolved", "DnsLookupFailed"),
        "closed_port": ("PortUnreachable",),
        "tarpit": ("BackendUnreachable",),
        **_OF_THE_CA,
        **_OF_THE_INSTALL,
    },
    "DNS-01": {
        "revoked_key": ("CredentialsRefused",),
        "wrong_zone": ("RecordNotVisible",),
        "rejected_name": ("RecordRejected",),
        "hanging_provider": ("ProviderTimeout",),
        "unanswered_names": ("DnsLookupFailed",),
        **_OF_THE_CA,
        **_OF_THE_INSTALL,
    },
}
_DELETES = {"pod_killer": "pods", "service_pruner": "services"}
_REFUSALS = {
    (
        "full_quota",
        "pods",
    ): "exceeded quota: pods, used: pods={}, limited: pods=1",
    (
        "no_leases",
        "leases",
    ): "exceeded quota: leases, used: count/leases={}",
    ("no_right_to_create", "services"): 'User "acme-solver" cannot create resource "services"',
}


def meets(world, request):
    """A SolverChallenge's issuer deals with the CA itself."""
    spared = request.authorization.host in world.spared
    return not spared and not (request.native and world.obstacle in _OF_THE_CA)


@contextmanager
def obstacle(world, name):
    def is_met_by(obj):
        request = world.issuers.requests.get(owner(obj))
        return request and meets(world, request)

    def admit(plural, obj):
        doomed = obj["metadata"]["name"] != LEADER_LEASE if plural == "leases" else is_met_by(obj)
        if world.actor and doomed and (refusal := _REFUSALS.get((name, plural))):
            raise ApiError(403, f"{plural} is forbidden: {refusal.format(world.api.version)}")

    def on_change(plural, old, new):
        if plural == _DELETES.get(name) and not old and is_met_by(new):
            world.loop.after(0.04, world.api.delete, plural, new)

    world.note("OBSTACLE", name)
    world.faults.struck.append(name)
    for authorization in world.ca.authorizations.values():
        world.disturbances.note(authorization, name)
    world.obstacle, before, world.api.admit = name, world.api.admit, admit
    world.api.observers.append(on_change)
    yield
    world.note("OBSTACLE", name, "is gone")
    world.api.observers.remove(on_change)
    world.obstacle, world.api.admit = None, before
    world.pace.relax()
    for pod in world.api.all("pods"):
        world.cluster.start_pod(pod)
