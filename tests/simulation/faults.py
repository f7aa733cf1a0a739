"""Passing faults. Each strikes at one of the controller's calls, or in a lull between them."""

from dataclasses import replace

from tests.simulation.cluster import CHALLENGES, PATH, SOLVER_OBJECTS, is_serving, owner, paths, uid
from tests.simulation.issuers import SHARED_INGRESS, TENANTS, site_path

_WATCHED = (*CHALLENGES, "leases", "pods", "services", "ingresses")
# The longest that a call stays on its way. The controller cannot wait for ever to clean again.
_LATEST = 120


class Faults:
    def __init__(self, world):
        self.over_at = 0.0
        self.delayed_until = {}
        self.struck = []
        self.traps = []
        """Each sees every call, and is dropped once it returns true."""
        self._world = world
        self._planned = []
        self._calls_to_go = 0
        self._lull = None
        self._down_until = {}

    def plan(self, faults):
        self._planned = list(faults)
        self._arm()

    @property
    def over(self):
        return not self._planned and self._world.loop.now > self.over_at

    def lasts(self, seconds):
        self.over_at = max(self.over_at, self._world.loop.now + seconds)
        return seconds

    def later(self, seconds, action, *arguments):
        self._world.loop.after(self.lasts(seconds), action, *arguments)

    def delays(self, replica, seconds):
        until = self._world.loop.now + self.lasts(seconds)
        self.delayed_until[replica] = max(until, self.delayed_until.get(replica, 0))
        return seconds

    def take_down(self, service, seconds):
        self._down_until[service] = self._world.loop.now + self.lasts(seconds)

    def is_down(self, service):
        return self._world.loop.now < self._down_until.get(service, 0)

    def on_call(self, call):
        if self._down_until and self.is_down("api" if call.service == "election" else call.service):
            call.failure = "refused"
        if self.traps:
            self.traps[:] = [trap for trap in self.traps if not trap(call)]
        if self._planned and call.service != "election" and "events" not in call.what:
            # Most reads change nothing, so fewer faults are spent on them.
            self._calls_to_go -= 1 if call.writes else 0.2
            if self._calls_to_go <= 0:
                self._strike(call)

    def _arm(self):
        random = self._world.random
        if self._planned:
            self._calls_to_go = random.uniform(0, random.choice((1, 4, 10)))
            self._lull = self._world.loop.after(random.choice((2, 20, 70)), self._strike, None)

    def _strike(self, call):
        fault = self._planned[-1]
        self._lull.cancel()
        if call is None and fault in ON_A_CALL:
            self._calls_to_go = 0
            self._lull = self._world.loop.after(5, self._skip)
            return
        self._planned.pop()
        self._world.note("FAULT", fault.__name__, call.what if call else "")
        self.struck.append(fault.__name__)
        if fault in ON_A_CALL:
            fault(self._world, call)
        else:
            self.later(
                self._world.random.choice((0, 0.001 + self._world.latency)), fault, self._world
            )
        self._arm()

    def _skip(self):
        self._planned.pop()
        self._arm()


def crash_before_call(world, call):
    call.failure = "refused"
    world.faults.later(0, world.restart, call.replica)


def crash_after_call(world, call):
    call.way_there = world.random.choice((call.way_there, call.way_there, 3, 40))
    world.faults.later(0, world.restart, call.replica)


def refuse_call(world, call):
    call.failure = "refused"


def lose_reply(world, call):
    call.failure = "lost"


def delay_reply(world, call):
    """What was read is stale when it arrives, and later reads overtake it."""
    call.way_back = world.faults.delays(call.replica, world.random.choice((0.5, 5, 25, 40)))


def delay_request(world, call):
    call.way_there = world.faults.delays(call.replica, world.random.choice((2, 20, 45, _LATEST)))


def pause_while_sending(world, call):
    """The process stops between its look at the leader Lease and the request going out."""
    seconds = world.faults.delays(call.replica, world.random.choice((5, 75, 90, _LATEST)))
    call.way_there = seconds
    call.replica.pause(seconds)


def upset_next_outside_write(world):
    """Accepts and provider writes are few among the calls, and nothing can fence them."""

    def trap(call):
        if struck := call.service in ("ca", "provider") and call.writes:
            fault = world.random.choice((*ON_A_CALL, delay_request, delay_request))
            world.note("FAULT", fault.__name__, call.what)
            fault(world, call)
        return struck

    world.faults.traps.append(trap)
    world.faults.later(30, world.faults.traps.clear)


def pause(world):
    if replica := world.some_replica():
        replica.pause(world.faults.delays(replica, world.random.choice((5, 45, 75, _LATEST))))


def crash(world):
    if replica := world.some_replica():
        world.restart(replica)


def shut_down(world):
    if replica := world.some_replica():
        replica.controller.stop()
        world.faults.later(world.random.choice((2, 20)), world.restart, replica)


def roll_out(world):
    """The leader is stopped once its replacement has started."""
    if not world.settings.leader_elect:
        shut_down(world)
    elif (leader := world.guarantees.leader) and leader.alive and not leader.replaced:
        leader.replaced = True
        world.start()
        world.faults.later(0.5, leader.controller.stop)


def jump_clock(world):
    if replica := world.some_replica():
        replica.clock.error = world.random.choice((-600, -40, 40, 600))
        world.note(replica.name, "clock is off by", replica.clock.error)
        world.faults.later(world.random.choice((1, 30, 100)), setattr, replica.clock, "error", 0)


def hold_watches(world, replica=None):
    """Some kinds lag, so the caches disagree about what came first."""
    if not (replica := replica or world.some_replica()):
        return None
    seconds = world.faults.lasts(world.random.choice((1, 10, 100)))
    held = [plural for plural in _WATCHED if world.random.random() < 0.5]
    world.note(replica.name, "hears nothing of", held, "for", seconds)
    replica.watches_held_until |= dict.fromkeys(held, world.loop.now + seconds)
    return replica, held, seconds


def hold_all_watches(world):
    for replica in world.alive():
        hold_watches(world, replica)


def drop_watch_events(world):
    """The events never come: the watch breaks, and resuming it meets a 410."""
    if not (holding := hold_watches(world)):
        return
    replica, held, seconds = holding

    def cut():
        world.api.compact()
        for plural in held:
            if feed := replica.feeds.pop(plural, None):
                feed.end()

    world.faults.later(seconds * 0.99, cut)


def restart_api_server(world):
    world.faults.take_down("api", world.random.choice((0.5, 5, 50)))
    for feeds in world.api.feeds.values():
        for feed in feeds:
            feed.send("BOOKMARK", {"metadata": {"resourceVersion": str(world.api.version)}})
            feed.end()
    world.api.feeds.clear()
    world.faults.later(0.4, world.api.compact)


def take_down_a_service(world):
    service = world.random.choice(("ca", "provider", "dns"))
    world.note(service, "is down")
    world.faults.take_down(service, world.random.choice((1, 10, 50)))


def limit_ca_rate(world):
    world.ca.limited_until = world.loop.now + world.faults.lasts(world.random.choice((2, 90)))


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


ON_A_CALL = (
    *(crash_before_call, crash_after_call, pause_while_sending),
    *(refuse_call, lose_reply, delay_reply, delay_request),
)
GENERAL = (
    *ON_A_CALL,
    *(upset_next_outside_write, upset_next_outside_write, roll_out),
    *(pause, crash, shut_down, jump_clock, take_down_a_service, limit_ca_rate),
    *(hold_watches, hold_all_watches, drop_watch_events, restart_api_server),
    *(delete_challenge, recreate_challenge, recreate_challenge, share_token, order_another),
)
OF_HTTP01 = (
    *(evict_pod, lose_node, delete_solver_object, strip_labels),
    *(take_the_name, duplicate, duplicate, edit_shared_ingress, revert_shared_ingress),
)
OF_DNS01 = (wipe_record, lose_credentials, order_another, upset_next_outside_write, roll_out)
