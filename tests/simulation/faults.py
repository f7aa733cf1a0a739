"""Passing faults. Each strikes at one of the controller's calls, or in a lull between them."""

from tests.simulation import meddling
from tests.simulation.checks.journals import LEASE_NAMESPACE
from tests.simulation.cluster import CHALLENGES

_WATCHED = (*CHALLENGES, "leases", "pods", "services", "ingresses")
# The longest that a call stays on its way. The controller cannot wait for ever to clean again.
_LATEST = 120


class Faults:
    def __init__(self, world):
        self.over_at = 0.0
        self.struck = []
        self.traps = []
        """Each sees every call, and is dropped once it returns true."""
        self.at_next_good_probe = []
        self._world = world
        self._planned = []
        self._calls_to_go = 0
        self._lull = None
        self._outages = {}
        self._slowness = {}
        self._forbidden_until = {}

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

    def take_down(self, service, seconds, failure="refused"):
        self._world.note(service, "is down for", seconds, failure)
        self._outages[service] = self._world.loop.now + self.lasts(seconds), failure

    def is_down(self, service):
        """How its calls fail, if they do."""
        until, failure = self._outages.get(service, (0, ""))
        return failure if self._world.loop.now < until else ""

    def slow_down(self, service, seconds, by):
        self._slowness[service] = self._world.loop.now + self.lasts(seconds + by) - by, by

    def forbid(self, namespace, seconds):
        """With no namespace, all but the controller's own, where it has a Role."""
        self._world.note("no rights in", namespace or "any namespace", "for", seconds)
        self._forbidden_until[namespace] = self._world.loop.now + seconds
        self._world.endings.credentials_fail_for(seconds)

    def forbids(self, namespace):
        if not self._forbidden_until or namespace == LEASE_NAMESPACE:
            return False
        until = max(self._forbidden_until.get(scope, 0) for scope in ("", namespace))
        return self._world.loop.now < until

    def on_call(self, call):
        call.failure = self.is_down("api" if call.service == "election" else call.service)
        until, by = self._slowness.get(call.service, (0, 0))
        if self._world.loop.now < until:
            call.way_back = by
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
    call.way_back = world.faults.lasts(world.random.choice((0.5, 5, 25, 40)))


def delay_request(world, call):
    call.way_there = world.faults.lasts(world.random.choice((2, 20, 45, _LATEST)))


def pause_while_sending(world, call):
    """The process stops between its look at the leader Lease and the request going out."""
    seconds = world.faults.lasts(world.random.choice((5, 75, 90, _LATEST)))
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


def lose_reply_to_accept(world):
    def trap(call):
        if struck := call.what.startswith("accept"):
            lose_reply(world, call)
        return struck

    world.faults.traps.append(trap)
    world.faults.later(30, world.faults.traps.clear)


def upset_next_check(world):
    """A check and its accept take a fraction of a second, which other faults would seldom hit."""

    def strike():
        fault = world.random.choice(_SPOILERS)
        world.note("FAULT", fault.__name__)
        world.faults.later(world.random.choice((0, 0.03, 0.09, 0.3)), fault, world)
        if world.random.random() < 0.5:
            world.faults.slow_down("api", 1, 0.9)

    world.faults.at_next_good_probe.append(strike)
    world.faults.later(30, world.faults.at_next_good_probe.clear)


def pause(world):
    if replica := world.some_replica():
        replica.pause(world.faults.lasts(world.random.choice((5, 45, 75, _LATEST))))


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
    elif (leader := world.journals.leader) and leader.alive and not leader.replaced:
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


def hand_over_to_a_laggard(world):
    """The next leader has yet to hear of some of the work that the last one began."""
    for replica in world.alive():
        if replica is not world.journals.leader:
            hold_watches(world, replica)
    world.order()
    world.faults.later(world.random.choice((0.3, 2)), roll_out, world)


def drop_watch_events(world):
    """The events never come: the watch breaks, and resuming it meets a 410."""
    if not (holding := hold_watches(world)):
        return
    replica, held, seconds = holding

    def cut():
        world.api.compact()
        for feed in replica.feeds:
            if feed.plural in held:
                feed.cut()

    world.faults.later(seconds * 0.99, cut)


def silence_watches(world):
    """Their connections die with no word to either end, as when a load balancer forgets them."""
    feeds = [feed for feed in world.api.all_feeds() if world.random.random() < 0.6]
    for feed in feeds:
        feed.silent = True
    world.faults.lasts(60)
    return feeds


def end_watches(world):
    for feed in world.api.all_feeds():
        feed.bookmark(world.api.version)
        feed.end()
    world.api.feeds.clear()


def restart_api_server(world, seconds=None):
    world.faults.take_down("api", seconds or world.random.choice((0.5, 5, 50)))
    end_watches(world)
    world.faults.later(0.4, world.api.compact)


def turn_versions_back(world):
    """etcd is restored from a backup that lacks only writes to objects of no concern."""
    backup = world.api.back_up()
    world.api.version += 1000
    for feed in world.api.all_feeds():
        feed.bookmark(world.api.version)
    world.api.restore(backup)
    world.faults.lasts(_LATEST)


def revoke_rights(world, seconds=None):
    """A binding is deleted. The watches that are open go on until they end."""
    namespace = world.random.choice(world.settings.namespaces or ("",))
    world.faults.forbid(namespace, world.faults.lasts(seconds or world.random.choice((5, 50, 400))))
    world.faults.later(world.random.choice((0, 3)), end_watches, world)
    return namespace


def take_down_a_service(world):
    service = world.random.choice(("ca", "provider", "dns", "resolver"))
    failure = world.random.choice(("refused", "refused", "failed", "silent"))
    world.faults.take_down(service, world.random.choice((1, 10, 50)), failure)


def slow_down_a_service(world):
    service, by = world.random.choice(("ca", "ca", "api")), world.random.choice((1, 2.5, 10))
    world.note(service, "is slower by", by)
    world.faults.slow_down(service, world.random.choice((10, 60)), by)


def refuse_nonces(world):
    world.ca.nonces_to_refuse = world.random.choice((1, 3))


def lose_verdict(world):
    world.ca.verdicts_to_lose = 1


def limit_ca_rate(world):
    world.ca.limited_until = world.loop.now + world.faults.lasts(world.random.choice((2, 90)))


ON_A_CALL = (
    crash_before_call,
    crash_after_call,
    pause_while_sending,
    refuse_call,
    lose_reply,
    delay_reply,
    delay_request,
)
GENERAL = (
    *ON_A_CALL,
    upset_next_outside_write,
    upset_next_outside_write,
    roll_out,
    pause,
    crash,
    shut_down,
    jump_clock,
    take_down_a_service,
    limit_ca_rate,
    hold_watches,
    hold_all_watches,
    hand_over_to_a_laggard,
    lose_reply_to_accept,
    drop_watch_events,
    silence_watches,
    restart_api_server,
    turn_versions_back,
    revoke_rights,
    slow_down_a_service,
    refuse_nonces,
    lose_verdict,
    meddling.write_status_as_cert_manager,
    meddling.delete_challenge,
    meddling.recreate_challenge,
    meddling.recreate_challenge,
    meddling.share_token,
    meddling.order_another,
)
_SPOILERS = (
    meddling.evict_pod,
    meddling.lose_node,
    meddling.delete_solver_object,
    meddling.delete_solver_object,
    meddling.strip_labels,
    meddling.misdirect,
    meddling.take_the_name,
    meddling.duplicate,
    meddling.duplicate,
    meddling.add_stranger,
    meddling.revert_shared_ingress,
)
OF_HTTP01 = (*_SPOILERS, meddling.edit_shared_ingress, upset_next_check, upset_next_check)
OF_DNS01 = (
    meddling.wipe_record,
    meddling.lose_credentials,
    meddling.order_another,
    upset_next_outside_write,
    roll_out,
)
