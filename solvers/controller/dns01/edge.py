"""Carries out what the DNS-01 rules ask for, and holds each key's credentials until it is done."""

from msgspec.structs import replace

from solvers.controller.dns01.loans import Loan, Loans
from solvers.controller.dns01.orders import Orders
from solvers.controller.leader import NotLeader
from solvers.controller.term import Term
from solvers.dns01 import Engine
from solvers.dns01.clients import Clients
from solvers.kube.errors import ApiError
from solvers.model import limits
from solvers.model.journal import Choice, Journal
from solvers.model.reasons import Fault, Reason
from solvers.model.txt_actions import Connect, Dns01Action, ReadOrder, VetConfig
from solvers.model.txt_memory import Access, Around, Dns01Memory
from solvers.rules import dns01
from solvers.rules.refusals import explain_refusal


class Dns01Edge:
    def __init__(self, term: Term) -> None:
        self._term = term
        self._engine = Engine(term.clock, term.metrics.registry, self._leads)
        self._ledger = self._engine.ledger
        self.view = self._engine.view
        self._clients = Clients(term.api, term.secrets, term.settings, self._engine)
        self._accounts = Loans(self._engine, self._clients, term.clock)
        self._orders = Orders(term.api, term.clock)
        self._loans: dict[str, Loan] = {}
        # Values are shared and slots are ordered, so every journal is known before any write.
        for key, journal in term.leases.all():
            self.observe(key, journal, Dns01Memory())

    def observe(self, key: str, journal: Journal | None, memory: Dns01Memory) -> Around:
        if not memory.wanted:
            own = self._ledger.memories.get(key)
            if journal and journal.dns01 and not (own and own.entry):
                now, unclean = self._term.clock.monotonic(), self._term.unclean_takeover
                self._ledger.note(key, dns01.recall(journal, now, unclean_takeover=unclean))
            elif own and not (journal and journal.dns01):
                self.forget(key)
            memory = self._ledger.memories.get(key, memory)
        around = self._ledger.around(key, memory)
        if memory.removal and memory.removal.moved_to:
            return replace(around, moved_aside=self._has_lease(memory.removal.moved_to))
        return around

    def note(self, key: str, memory: Dns01Memory) -> None:
        self._ledger.note(key, memory)
        removal = memory.removal
        if removal and removal.moved_to and removal.moved_to not in self._ledger.memories:
            # The Secret may be gone, so the credentials in hand go along with the work.
            moved = replace(memory, removal=replace(removal, moved_to=""))
            self._ledger.note(removal.moved_to, moved)
            if loan := self._loans.get(key):
                self._loans[removal.moved_to] = self._accounts.share(loan)

    async def execute(self, key: str, action: Dns01Action) -> object:
        """A failure is a result like any other, for the rules to learn from."""
        try:
            match action:
                case Connect(choice=Choice() as choice):
                    return await self._connect(key, choice, action.to_remove)
                case VetConfig():
                    return await self._clients.secret_refs(action.choice)
                case ReadOrder():
                    return action.dns_name in await self._orders.doubled(
                        action.namespace, action.order
                    )
        except Fault as fault:
            return fault.with_traceback(None)
        except ApiError as error:
            return self._refusal(action, error)
        account = self._loans[key].account if key in self._loans else None
        return await self._engine.execute(key, action, account, limits.PROVIDER_QUEUE_PATIENCE)

    def forget(self, key: str) -> None:
        memory = self._ledger.memories.get(key)
        self._engine.forget(key)
        if loan := self._loans.pop(key, None):
            self._accounts.give_back(loan)
        moved_to = memory.removal.moved_to if memory and memory.removal else ""
        if moved_to and not self._has_lease(moved_to):
            self.forget(moved_to)

    async def close(self) -> bool:
        """True if a call was cut short, and may still take effect."""
        now = self._term.clock.monotonic()
        cut_short = any(
            (memory.call and memory.call.verb == "add") or now < (memory.late_until or now)
            for memory in self._ledger.memories.values()
        )
        await self._accounts.close()
        await self._engine.close()
        self._clients.close()
        return cut_short

    async def _connect(self, key: str, choice: Choice, to_remove: bool) -> Access:
        old = self._loans.get(key)
        if to_remove and not old:
            capabilities = (await self._clients.driver(choice)).capabilities
            if not capabilities.can_delete:
                return Access(b"", capabilities)
        try:
            self._loans[key] = await self._accounts.borrow(choice)
        except (Fault, ApiError):
            if not old:
                raise
        else:
            if old:
                self._accounts.give_back(old)
        loan = self._loans[key]
        return Access(loan.key, loan.account.capabilities, writes_once=bool(choice.webhook_group))

    def _refusal(self, action: Dns01Action, error: ApiError) -> Fault:
        if error.status != 403:
            return explain_refusal(error)
        namespace = action.choice.namespace if isinstance(action, Connect) and action.choice else ""
        if namespace and self._term.cluster.is_gone(namespace):
            message = f"The namespace {namespace} was deleted, and the provider's Secret with it."
            return Fault(Reason.SECRET_MISSING, message)
        # Forbidden is not gone: the right may come back, and the Secret with it.
        return Fault(Reason.ACCESS_DENIED, explain_refusal(error).message)

    def _has_lease(self, key: str) -> bool:
        return self._term.leases.get(key) is not None

    def _leads(self) -> bool:
        try:
            self._term.require_leadership()
        except NotLeader:
            return False
        return True
