"""Rebuilds each issuer's ACME account from its spec, its status and its key Secret."""

import asyncio
from dataclasses import dataclass, field

from solvers.acme.client import AcmeClient
from solvers.acme.jws import AccountKey
from solvers.acme.registration import OpenWire, connect, read_key
from solvers.controller.term import Term
from solvers.model import limits
from solvers.model.issuer import Issuer, registration
from solvers.model.reasons import Fault, Reason
from solvers.model.resources import AcmeSpec, AcmeStatus


@dataclass(slots=True)
class _Account:
    opening: asyncio.Lock = field(default_factory=asyncio.Lock)
    made_from: tuple[AcmeSpec, AcmeStatus] | None = None
    client: AcmeClient | None = None
    failure: tuple[float, Reason, str] | None = None
    doubted: bool = False
    used_at: float = 0.0


class AcmeAccounts:
    def __init__(self, term: Term, open_wire: OpenWire) -> None:
        self._term = term
        self._open_wire = open_wire
        self._accounts: dict[tuple[str, str, str], _Account] = {}

    async def client(self, issuer: Issuer) -> AcmeClient:
        made_from, asked_at = registration(issuer), self._term.clock.monotonic()
        account = self._accounts.setdefault(_identity(issuer), _Account())
        account.used_at = asked_at
        async with account.opening:
            if account.client and account.made_from == made_from and not account.doubted:
                return account.client
            # Those that queued behind a failed read share its result.
            if account.failure and account.failure[0] > asked_at:
                raise Fault(*account.failure[1:])
            try:
                key = await read_key(self._term.secrets, issuer)
            except Fault as error:
                account.failure = (self._term.clock.monotonic(), error.reason, error.message)
                raise
            if account.client is None or account.made_from != made_from:
                old, account.client = account.client, self._connect(issuer, *made_from, key)
                account.made_from = made_from
                if old:
                    await old.close()
                await self._close(idle_since=asked_at - limits.IDLE_ACME_ACCOUNT_KEPT)
            account.client.key, account.doubted = key, False
            return account.client

    def doubt(self, issuer: Issuer) -> None:
        """The CA refused a request, so read the key again: Secrets are not watched."""
        if account := self._accounts.get(_identity(issuer)):
            account.doubted = True

    async def close(self) -> None:
        await self._close(idle_since=float("inf"))

    async def _close(self, idle_since: float) -> None:
        idle = [who for who, account in self._accounts.items() if account.used_at < idle_since]
        for account in [self._accounts.pop(who) for who in idle]:
            if account.client:
                await account.client.close()

    def _connect(
        self, issuer: Issuer, spec: AcmeSpec, status: AcmeStatus, key: AccountKey
    ) -> AcmeClient:
        calls = self._term.metrics.ca_calls
        return AcmeClient(
            connect(issuer, self._open_wire),
            spec.server,
            status.uri,
            key,
            self._term.clock,
            lambda call, outcome: calls.labels(call, outcome).inc(),
        )


def _identity(issuer: Issuer) -> tuple[str, str, str]:
    return issuer.kind, issuer.resource_namespace, issuer.name
