"""Guarantee 6: what the status, Events, logs, metrics and readiness say."""

import asyncio
from collections import Counter

from solvers.model.ways import Way, token_key
from tests.simulation.cluster import CHALLENGES, PATH, condition, owner, uid
from tests.simulation.guarantees import TRUE_STATUS

PROGRESS = ("", "Presenting", "PodStarting", "Settling", "Validating", "Ready", "Valid")
TAKING_TURNS = ("WaitingForTurn", "WaitingForSlot")
# The manual's limit: a pod has two minutes to start, and a new route's faults are held back 15 s.
_BENEFIT_OF_DOUBT = 160
# A blind replica has a minute to notice.
TIME_TO_NOTICE = 65


class Truth:
    def __init__(self, world):
        self.said = []
        """Every log line and Event, as text."""
        self._world = world
        self._events = set()
        self._first_shown = {}
        self._last_made = {}
        world.api.observers.append(self._on_change)

    def on_log(self, replica, message, fields):
        self._world.note(replica.name, "logs", message, fields)
        self._hear(f"{message} {fields}")

    def require_named(self, *words):
        if not any(all(word in text for word in words) for text in self.said):
            self._fail(f"no log line or Event names {words}")

    def require_readiness(self, replica, ready, because):
        if replica.alive and replica.controller.ready != ready:
            self._fail(f"{replica.name} is {'not ' * ready}ready {because}")

    def require_blocker(self, request, reasons):
        """The status names one of these, unless it has another true thing to say."""
        world, shown = self._world, self._world.issuers.shown(request)
        if not (shown in reasons or shown in TAKING_TURNS or self._is_so(request, shown)):
            self._fail(f"{request.uid} is held up by {world.obstacle}, and shows {shown!r}")

    async def require_agreement(self):
        """A scrape can fall between a decision and its write, so only a lasting gap counts."""
        for _ in range(4):
            if not (gap := self._disagreement()):
                return
            await asyncio.sleep(17)
        self._fail(gap)

    def _is_so(self, request, shown):
        world = self._world
        if shown == "Queued":
            slots = min(world.settings.max_http01, world.settings.max_dns01)
            return len(world.issuers.live()) > slots
        if shown in ("PodKeepsDying", "ChangeReverted"):
            # It is waiting to put the object back.
            to = request.authorization
            if world.ingress.answers(to.host, to.token) != [(200, to.answer)]:
                return True
        elif shown not in PROGRESS:
            return False
        began = max(self._last_made.get(request.uid, 0), world.replicas[-1].started_at)
        return world.loop.now - began < _BENEFIT_OF_DOUBT

    def _disagreement(self):
        world, issuers = self._world, self._world.issuers
        shown = Counter((r.authorization.type, issuers.shown(r)) for r in issuers.live())
        reasons, stages = Counter(), Counter()
        for replica in world.alive():
            for family in replica.controller.metrics.registry.collect():
                for sample in family.samples if family.name == "acme_solver_challenges" else ():
                    if sample.labels["stage"] != "cleaning":
                        reasons[sample.labels["type"], sample.labels["reason"]] += int(sample.value)
                        stages[sample.labels["stage"]] += int(sample.value)
        if _faults_among(shown) != _faults_among(reasons):
            return f"the statuses say {dict(shown)}, and the metrics {dict(reasons)}"
        for request in issuers.live():
            reason = issuers.shown(request)
            # Each reason gets one Event, which is not sent again if a fault meets it.
            since = self._first_shown.get((request.uid, reason), 0)
            due = _is_fault(reason) and since > world.faults.over_at
            if due and (request.uid, reason) not in self._events:
                return f"{request.uid} shows {reason}, and no Event does"
        return None

    def _fail(self, detail):
        self._world.fail(TRUE_STATUS, detail)

    def _hear(self, text):
        self.said.append(text)
        self._require_no_conflict(text)
        if "RecordLeftBehind" in text:
            self._world.endings.on_report(text)

    def _require_no_conflict(self, text):
        if "cannot be fulfilled" in text or "already exists" in text:
            self._fail(f"a write conflict is reported: {text}")

    def _on_change(self, plural, old, new):
        if not self._world.actor or not new:
            return
        if plural == "events":
            self._events.add((new["involvedObject"].get("uid"), new["reason"]))
            self._hear(f"{new['reason']} {new['message']}")
        elif plural in CHALLENGES:
            self._on_status(old, new)
        elif not old or _names_a_record(new) > _names_a_record(old):
            whose = owner(new) or new.get("spec", {}).get("holderIdentity")
            self._last_made[whose] = self._world.loop.now

    def _on_status(self, old, new):
        world = self._world
        request = world.issuers.requests[uid(new)]
        authorization, status = request.authorization, new.get("status", {})
        world.note("status", uid(new), status)
        self._require_no_conflict(str(status))
        was, state = old.get("status", {}).get("state", "pending"), status.get("state", "pending")
        if state not in (was, authorization.status) or was not in (state, "pending"):
            self._fail(f"{was} became {state}; the CA says {authorization.status}")
        presented = status.get("presented") or condition(new, "Presented").get("status") == "True"
        if presented and not self._was_presented(authorization):
            self._fail(f"{uid(new)} is called presented, and never was")
        reason = world.issuers.shown(request)
        if reason == "InternalError":
            self._fail(f"{uid(new)} meets a bug: {status}")
        if _is_fault(reason) and authorization.host in world.spared:
            self._fail(f"nothing is wrong with {uid(new)}, and it shows {reason}")
        self._first_shown.setdefault((uid(new), reason), world.loop.now)

    def _was_presented(self, to):
        if to.type == "HTTP-01":
            standing = token_key(Way.STANDING, to.host, to.token) in self._world.hosting.ever_served
            return standing or PATH + to.token in self._world.ingress.ever_routed
        return to.answer in self._world.zone.ever_added


def _is_fault(reason):
    return reason not in (*PROGRESS, *TAKING_TURNS, "Queued")


def _faults_among(counts):
    """Mere progress is written late on purpose, so only its sum must agree."""
    faults = Counter()
    for (type_, reason), count in counts.items():
        faults[type_, reason if _is_fault(reason) else ""] += count
    return faults


def _names_a_record(obj):
    """A Lease does so anew after a rest, and its challenge then makes a fresh start."""
    return '"dns01"' in str(obj["metadata"].get("annotations"))
