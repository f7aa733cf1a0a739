"""Each change that could spoil an answer: when it came, by whose hand, and who has heard of it."""

from collections import defaultdict
from dataclasses import dataclass, field

from tests.simulation.cluster import PATH, SOLVER_OBJECTS, is_bridge, is_serving, owner, paths, uid
from tests.simulation.issuers import SHARED_INGRESS


@dataclass(eq=False)
class Disturbance:
    what: str
    at: float
    shows_at: float
    """From when a check would meet it at every replica of the ingress."""
    namespace: str = ""
    owner: str | None = None
    by: object = None
    """The replica that caused it. A write that was sent rightly and lands late is nobody's."""
    heard_at: dict = field(default_factory=dict)


def _is_endpoint(pod):
    return bool(pod) and is_serving(pod) and "labels" in pod["metadata"]


def _tokens(ingress):
    found = (path for _, path, _ in paths(ingress)) if ingress else ()
    return [path.removeprefix(PATH) for path in found if path.startswith(PATH)]


class Disturbances:
    def __init__(self, world):
        self.of = defaultdict(list)
        """By authorization."""
        self.strangers = {}
        """For the UID of an object with no owner, the authorization whose object it copies."""
        self._world = world
        self._by_version = {}
        world.api.observers.append(self._on_change)

    def note(self, authorization, what, lingers=0.0):
        """One that no watch tells of."""
        now = self._world.loop.now
        self.of[authorization].append(Disturbance(what, now, now + lingers))

    def on_delivery(self, replica, version):
        if disturbance := self._by_version.get(version):
            disturbance.heard_at.setdefault(replica, self._world.loop.now)

    def _on_change(self, plural, old, new):
        world = self._world
        self._by_version.pop(world.api.version, None)
        if plural not in SOLVER_OBJECTS or not world.replicas or is_bridge(new or old):
            return
        obj = new or old
        if obj["metadata"]["name"] == SHARED_INGRESS:
            self._on_edit(obj, _tokens(old), _tokens(new))
            return
        request = world.issuers.requests.get(owner(obj))
        authorization = request.authorization if request else self.strangers[uid(obj)]
        if plural != "pods":
            stays = new and (not old or old["spec"] == new["spec"])
            stays = stays or (not new and self._was_a_spare(plural, old))
            what, lingers = None if stays else "changed" if new else "went", True
        elif _is_endpoint(old) and not _is_endpoint(new):
            # A pod that has only lost its labels answers until the ingress drops it.
            what, lingers = "went", bool(new) and is_serving(new)
        else:
            came = _is_endpoint(new) and not _is_endpoint(old)
            what, lingers = "came" if came and uid(obj) not in world.ownership.made else None, True
        if what:
            disturbance = self._add(authorization, f"{plural} {uid(obj)} {what}", obj, lingers)
            if request or plural == "pods":
                self._by_version[world.api.version] = disturbance

    def _was_a_spare(self, plural, gone):
        """Another client's copy of a Service or route of ours that stays. No answer needed it."""
        world = self._world
        return uid(gone) not in world.ownership.made and any(
            uid(obj) in world.ownership.made
            and (owner(obj), obj["spec"]) == (owner(gone), gone["spec"])
            and obj["metadata"]["creationTimestamp"] <= gone["metadata"]["creationTimestamp"]
            for obj in world.api.all(plural)
        )

    def _on_edit(self, ingress, before, after):
        """Nothing watches a user's Ingress, so a loss is known only to whoever puts it back."""
        world = self._world
        for token in before:
            if token not in after:
                self._add(world.ca.authorizations[token], "the path went", ingress, lingers=True)
        for token in after:
            if token not in before and world.actor and not world.write_is_late:
                for earlier in self.of[world.ca.authorizations[token]]:
                    if earlier.what == "the path went":
                        earlier.heard_at.setdefault(world.actor, world.loop.now)

    def _add(self, authorization, what, obj, lingers):
        world, now = self._world, self._world.loop.now
        shows_at = now + max(world.ingress.lags) * lingers
        disturbance = Disturbance(what, now, shows_at, obj["metadata"]["namespace"], owner(obj))
        if world.actor and not world.write_is_late:
            disturbance.by, disturbance.heard_at[world.actor] = world.actor, now
        self.of[authorization].append(disturbance)
        return disturbance
