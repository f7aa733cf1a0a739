"""Guarantee 3: what each accept rests on, and whose doing it is when a validation fails."""

from collections import defaultdict, deque
from functools import partial
from typing import NamedTuple

from msgspec.json import decode

from tests.simulation.cluster import condition, uid
from tests.simulation.guarantees import NO_WASTED_VALIDATION
from tests.simulation.zone import SERVERS

# The manual's limits: a check is good for 3 s; an accept that the CA shows no sign of for 30 s is
# repeated; duplicates that never stop coming hold an accept back for 30 s.
_CHECK_IS_GOOD_FOR = 3.0
_NO_SIGN_FOR = 30.0
_LONGEST_UNREST = 30.0
# From a decision to its request.
_SLACK = 0.25
_PROBES = 10
_LONGEST_DNS_CHECK = 15.0
_LATE = 1.0


class Sighting(NamedTuple):
    good: bool
    asked_at: float
    at: float


class Grounds(NamedTuple):
    """Why the CA was sent."""

    replica: object
    requests: list
    sent_at: float
    checked_from: float
    objection: str


class Accepts:
    def __init__(self, world):
        self.grounds_of_write = None
        self._world, self._fail = world, partial(world.fail, NO_WASTED_VALIDATION)
        self._probes = defaultdict(partial(deque, maxlen=_PROBES))
        self._txt_answers = {}
        self._abandoned = set()
        self._arrivals = defaultdict(list)
        # Challenges in two namespaces can share an authorization, and each may accept it once.
        self._may_accept = defaultdict(set)
        world.api.observers.append(self._on_change)

    def on_probe(self, replica, token, page, asked_at):
        good = page is not None and page.status == 200
        self._probes[replica, token].append(Sighting(good, asked_at, self._world.loop.now))

    def last_good_probe(self, replica, token):
        probes = self._probes[replica, token]
        return probes[-1].at if probes and probes[-1].good else None

    def on_txt_answer(self, replica, server, name, values, asked_at):
        self._txt_answers[replica, server, name] = (values, asked_at, self._world.loop.now)

    def grounds_for_status(self, replica, target, body):
        """A SolverChallenge's issuer accepts on reading Ready."""
        obj = self._world.api.get(*target[:3])
        if obj and condition(decode(body), "Ready").get("status") == "True":
            return self._grounds(replica, [self._world.issuers.requests[uid(obj)]])
        return None

    def on_accept(self, replica, authorization):
        world, token = self._world, authorization.token
        world.journals.require_leader(replica, "an accept")
        requests = [
            request
            for request in world.issuers.requests.values()
            if request.authorization is authorization
            and world.journals.of(request).get("phase") == "accepting"
        ]
        if not requests:
            return self._fail(f"{token} is accepted unjournalled")
        grounds = self._grounds(replica, requests)
        if grounds.objection:
            self._fail(f"{token} is accepted {grounds.objection}")
        self._may_accept[authorization].update(requests)
        standing = sum(self._stands(authorization, *each) for each in self._arrivals[authorization])
        if standing >= len(self._may_accept[authorization]):
            self._fail(f"{token} is accepted twice")
        return grounds

    def on_accept_arrived(self, authorization, grounds):
        self._arrivals[authorization].append((grounds.sent_at, self._world.loop.now))

    def on_provider_write(self, action, record, sent_at):
        world = self._world
        if world.loop.now - sent_at > _LATE:
            evicts = action == "add" and world.provider == "two-slots"
            for other in world.ca.authorizations.values():
                removed = action == "remove" and other.answer == record.value
                if removed or (evicts and other.record == record.name):
                    world.disturbances.note(other, f"a late {action}")

    def on_verdict(self, authorization, grounds, lookup):
        """It may fail by a change that the controller had not heard of, or if nobody wants it."""
        world = self._world
        if not all(map(world.issuers.is_live, grounds.requests)):
            self._abandoned.add(authorization)
        if authorization.status == "valid" or authorization in self._abandoned:
            return
        since = grounds.checked_from
        if lookup and lookup.made_for is not authorization:
            if lookup.made_for in self._abandoned:
                return
            # The resolver holds what an earlier validation found, so earlier changes count too.
            since = 0.0
        elif lookup:
            since -= max(world.zone.lags)
        namespaces = {request.namespace for request in grounds.requests}
        for change in world.disturbances.of[authorization]:
            ours = change.by is grounds.replica and {change.namespace} == namespaces
            if change.shows_at >= since and not ours:
                return
        self._fail(f"{authorization.token} failed by our own doing")

    def _stands(self, authorization, sent_at, arrived_at):
        """Whether that accept forbids another: it is recent, or the CA had time to show it."""
        world = self._world
        shows_at = arrived_at + (0 if world.ca.says_processing else 8)
        in_time = shows_at + world.ca.reply_takes < sent_at + _NO_SIGN_FOR - 2
        return in_time or world.loop.now < sent_at + _NO_SIGN_FOR - 2

    def _grounds(self, replica, requests):
        authorization, now = requests[0].authorization, self._world.loop.now
        sightings = self._last_check(replica, authorization)
        began = min((sighting.asked_at for sighting in sightings), default=now)
        objection = ""
        if not sightings or not all(sighting.good for sighting in sightings):
            objection = "with no check"
        elif (age := now - max(each.at for each in sightings)) > _CHECK_IS_GOOD_FOR + _SLACK:
            objection = f"on a check that is {age:.0f} s old"
        elif now - max(began, replica.thawed_at) > _LONGEST_DNS_CHECK:
            objection = "on a check of which a part is old"
        elif all(news := [self._news(replica, request, began) for request in requests]):
            objection = f"though the check cannot have met a known change: {news[0].what}"
        return Grounds(replica, requests, now, began, objection)

    def _last_check(self, replica, authorization):
        if authorization.type == "HTTP-01":
            probes = self._probes[replica, authorization.token]
            return probes if len(probes) == _PROBES else ()
        answers = (self._txt_answers.get((replica, s, authorization.record)) for s in SERVERS)
        return [
            Sighting(authorization.answer in values, *times)
            for values, *times in (answer or ((), 0, 0) for answer in answers)
        ]

    def _news(self, replica, request, since):
        now = self._world.loop.now
        known = [
            change
            for change in self._world.disturbances.of[request.authorization]
            if change.heard_at.get(replica, now) < now - _SLACK
            and change.namespace == request.namespace
            and change.owner in (None, request.uid)
        ]
        slices = {(now - change.at) // _CHECK_IS_GOOD_FOR for change in known}
        if slices >= set(range(1, int(_LONGEST_UNREST // _CHECK_IS_GOOD_FOR) - 1)):
            return None
        return next((change for change in known if change.shows_at > since), None)

    def _on_change(self, plural, old, new):
        if self._world.actor and plural == "solverchallenges" and new:
            was, now = (condition(obj, "Ready").get("status") == "True" for obj in (old, new))
            if now and not was and self.grounds_of_write.objection:
                self._fail(f"{uid(new)} is called Ready {self.grounds_of_write.objection}")
