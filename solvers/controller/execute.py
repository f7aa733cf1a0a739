"""Carries out one action, and decides nothing."""

from collections.abc import Callable, Mapping

from solvers.controller.acme_accounts import AcmeAccounts
from solvers.controller.challenge_writer import ChallengeWriter
from solvers.controller.dns01.edge import Dns01Edge
from solvers.controller.events import Events
from solvers.controller.ingress_editor import IngressEditor
from solvers.controller.object_writer import ObjectWriter
from solvers.controller.places import Places
from solvers.controller.term import Term
from solvers.controller.unwatched import Unwatched
from solvers.http01.probe import SelfCheck
from solvers.http01.roll_call import roll_call
from solvers.kube import sources
from solvers.kube.errors import ApiError
from solvers.model import actions as do
from solvers.model.authorization import CaError
from solvers.model.challenge import (
    Type,
)
from solvers.model.journal import Journal
from solvers.model.outcomes import Failing
from solvers.model.reasons import Reason
from solvers.model.txt_actions import Dns01Action
from solvers.rules.refusals import explain_refusal


class Executor:
    def __init__(
        self,
        term: Term,
        places: Mapping[Type, Places],
        dns01: Dns01Edge,
        accounts: AcmeAccounts,
        self_check: SelfCheck,
        events: Events,
    ) -> None:
        self._term, self._api, self._metrics = term, term.api, term.metrics
        self._places = places
        self._dns01 = dns01
        self._accounts = accounts
        self._self_check = self_check
        self._events = events
        self._editor = IngressEditor(term.api)
        self._unwatched = Unwatched(term.api, term.clock, self_check.resolver)
        self._challenges = ChallengeWriter(term, events)
        self._objects = ObjectWriter(term)

    async def execute(self, key: str, action: do.Action, confirm: Callable[[], None]) -> object:
        """`confirm` raises unless the rules still ask for this action."""
        match action:
            case Dns01Action():
                return await self._dns01.execute(key, action)
            case do.WriteJournal(journal, other):
                await self._term.leases.write(other or key, journal)
            case do.DeleteLease():
                await self._term.leases.write(key, None)
            case do.Move(type_, namespace, place):
                return self._places[type_].move(key, namespace, place)
            case do.LetGo(keep_record):
                self.let_go(key, keep_record)
            case do.Announce():
                self._announce(key, action)
            case do.ReadAuthorization() | do.Accept():
                return await self._call_ca(action, confirm)
            case do.OnChallenge():
                await self._challenges.write(action, confirm)
            case do.ReadHolder(journal):
                return await self._is_live(journal)
            case do.OnObjects():
                return await self._objects.act(action)
            case do.ReadIngress(namespace, name):
                return await self._editor.read(namespace, name)
            case do.AddPath(namespace, edit, path):
                return await self._editor.add(namespace, edit, path)
            case do.RemovePath(namespace, edit):
                await self._editor.remove(namespace, edit)
            case do.ListIngressControllers():
                return await self._unwatched.ingress_controllers()
            case do.AskForCpuQuota(namespace):
                return await self._unwatched.has_cpu_quota(namespace)
            case do.Probe(challenge, detour):
                name, token, answer = challenge.dns_name, challenge.token, challenge.answer
                return await self._self_check.run(name, token, answer, detour)
            case do.RollCall(challenge, replicas, port):
                return await roll_call(self._term.clock, challenge, replicas, port)
            case do.ListRoutes(namespace):
                return await self._unwatched.routes_in(namespace)
            case do.Diagnose(failure, name, route):
                return await self._unwatched.root_cause(failure, name, route)
            case _:
                raise NotImplementedError(action)
        return None

    def let_go(self, key: str, keep_record: bool = False) -> None:
        for places in self._places.values():
            places.release(key)
        if not keep_record:
            self._dns01.forget(key)

    def _announce(self, key: str, news: do.Announce) -> None:
        if news.reason is Reason.RECORD_LEFT_BEHIND:
            self._metrics.leftover_records.inc()
        if news.challenge and news.challenge.rehearsal:
            self._term.cluster.trials.warn(key, Failing(news.reason, news.message))
        elif challenge := news.challenge:
            self._events.on_challenge(challenge, news.reason, news.message)
            if news.blocks:
                self._events.on_certificate(challenge, news.reason, news.message)
        else:
            self._events.on_lease(key, news.reason, news.message)

    async def _call_ca(
        self, action: do.ReadAuthorization | do.Accept, confirm: Callable[[], None]
    ) -> object:
        challenge = action.challenge
        try:
            client = await self._accounts.client(action.issuer)
            if isinstance(action, do.ReadAuthorization):
                return await client.authorization(challenge.authorization_url, challenge.url)
            if action.again:
                client.allow_another_accept(challenge.url)
            await client.accept(challenge.url, confirm)
        except ApiError as error:
            raise explain_refusal(error) from None
        except CaError as error:
            if error.reason is Reason.CA_REFUSED:
                self._accounts.doubt(action.issuer)
            raise
        return None

    async def _is_live(self, journal: Journal) -> bool:
        obj = await self._api.get(sources.KINDS[journal.source], journal.namespace, journal.name)
        found = obj and sources.read_challenge(journal.source, obj)
        if not (obj and found and found.uid == journal.uid and not found.finished):
            return False
        if (cache := self._term.cluster.challenges.get(journal.source)) is not None:
            cache.discover(obj)
        return True
