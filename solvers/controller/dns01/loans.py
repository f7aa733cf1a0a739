"""One engine account for each namespace, config and set of secret values, while any is in use."""

import asyncio
import hashlib
from dataclasses import dataclass

import msgspec

from solvers.clock import Clock, Timer
from solvers.dns01 import Account, Engine
from solvers.dns01.clients import Clients, SecretValues
from solvers.model import limits
from solvers.model.journal import Choice


@dataclass(slots=True)
class Loan:
    account: Account
    key: bytes
    borrowers: int = 0
    expiry: Timer | None = None


class Loans:
    def __init__(self, engine: Engine, clients: Clients, clock: Clock) -> None:
        self._engine = engine
        self._clients = clients
        self._clock = clock
        self._loans: dict[bytes, Loan] = {}
        self._opening: dict[bytes, asyncio.Task[Loan]] = {}
        self._closing: set[asyncio.Task[None]] = set()

    async def borrow(self, choice: Choice) -> Loan:
        """Reads the Secrets afresh. Their values then stay in memory until `give_back`."""
        values = await self._clients.read_secrets(choice)
        identity = msgspec.json.encode((choice, list(values.values())), order="sorted")
        key = hashlib.sha256(identity).digest()
        if not (loan := self._loans.get(key)):
            if key not in self._opening:
                self._opening[key] = asyncio.create_task(self._open(key, choice, values))
                self._opening[key].add_done_callback(lambda _: self._opening.pop(key))
            loan = await asyncio.shield(self._opening[key])
        return self.share(loan)

    def share(self, loan: Loan) -> Loan:
        loan.borrowers += 1
        if loan.expiry:
            loan.expiry.cancel()
            loan.expiry = None
        return loan

    def give_back(self, loan: Loan) -> None:
        loan.borrowers -= 1
        if not loan.borrowers:
            self._expire_later(loan)

    async def close(self) -> None:
        opening = list(self._opening.values())
        for task in opening:
            task.cancel()
        for loan in list(self._loans.values()):
            self._expire(loan)
        await asyncio.gather(*opening, *self._closing, return_exceptions=True)

    async def _open(self, key: bytes, choice: Choice, values: SecretValues) -> Loan:
        client = await self._clients.open(choice, values)
        loan = self._loans[key] = Loan(self._engine.account(client.name, client), key)
        self._expire_later(loan)
        return loan

    def _expire_later(self, loan: Loan) -> None:
        if loan.key in self._loans:
            loan.expiry = self._clock.call_later(
                limits.IDLE_DNS_ACCOUNT_KEPT, lambda: self._expire(loan)
            )

    def _expire(self, loan: Loan) -> None:
        if loan.expiry:
            loan.expiry.cancel()
        del self._loans[loan.key]
        closing = asyncio.create_task(loan.account.close())
        self._closing.add(closing)
        closing.add_done_callback(self._closing.discard)
