"""The link that says whether CAA records let the issuer's CA issue for a name."""

import asyncio
from contextlib import suppress
from typing import Any

from solvers.acme.directory import caa_identities
from solvers.diagnosis.chain import Link, State
from solvers.dns01.caa import find_policy
from solvers.dns01.view import View
from solvers.model.fields import dig, text_at
from solvers.model.reasons import Fault, Reason
from solvers.rules.caa import Request, objection


class Caa:
    def __init__(self) -> None:
        self._identities: dict[str, asyncio.Task[list[str]]] = {}

    async def link(
        self, view: View, issuer: Any, domain: str, wildcard: bool, method: str
    ) -> Link | None:
        """None where there are no CAA records, or none can be read from here."""
        with suppress(Fault):
            name, properties = await find_policy(view, domain)
            if not name:
                return None
            acme = dig(issuer.spec, "acme")
            server = text_at(acme, "server")
            if server not in self._identities:
                self._identities[server] = asyncio.create_task(_identities_of(acme))
            account = text_at(issuer.status, "acme", "uri")
            request = Request(await self._identities[server], wildcard, method, account)
            if not (found := objection(properties, request)):
                return Link("CAA", name, State.OK, "allows the CA")
            state = State.BROKEN if found.certain else State.WARNING
            cause = f"The CAA policy at {name} {found.problem}"
            return Link("CAA", name, state).fail(Reason.CAA_FORBIDS, cause, state)
        return None


async def _identities_of(acme: object) -> list[str]:
    with suppress(Fault):
        return await caa_identities(acme)
    return []
