"""Where a value must be written: the end of the CNAME chain, its zone, and its slot."""

from collections.abc import Callable
from contextlib import suppress

import msgspec

from providers.errors import ProviderError
from solvers.dns01.account import Account
from solvers.dns01.failures import blocked_by
from solvers.dns01.view import Node, View
from solvers.model.dns01_options import MAX_SECONDS, Dns01Settings
from solvers.model.dns_names import PREFIX, is_within
from solvers.model.journal import Entry
from solvers.model.outcomes import Failing
from solvers.model.reasons import Fault, Reason
from solvers.model.txt_actions import Placement

MAX_CNAMES = 8


class Chain:
    """The CNAMEs that start at a name. After a failed lookup it holds what was found so far."""

    def __init__(self, origin: str) -> None:
        self._origin = origin
        self.end = origin
        self.nodes: dict[str, Node] = {}

    async def walk(self, view_of: Callable[[str], View], follow: bool = True) -> None:
        while self.end not in self.nodes and len(self.nodes) <= MAX_CNAMES:
            name, view = self.end, view_of(self.end)
            node = self.nodes[name] = await view.node(name, need_alias=follow)
            # A wildcard CNAME is meant for the site. It leads to a zone that is someone else's.
            if not (follow and node.alias) or (
                name == self._origin and await view.is_wildcard_alias(name, node)
            ):
                return
            self.end = node.alias
        raise too_many_cnames(self._origin)


async def place(
    view: View, account: Account, origin: str, value: str, settings: Dns01Settings
) -> Placement:
    capabilities = account.capabilities
    ttl = min(capabilities.ttl, MAX_SECONDS) if settings.ttl is None else settings.ttl
    entry = Entry(origin, origin, settings.zone or "", value, ttl)
    has_slots = capabilities.values_per_name is not None
    try:
        delegated = await _delegation(account, entry) is not None
    except Fault:
        # The provider may know the name only by where its CNAME leads.
        delegated = True
    chain = Chain(origin)
    try:
        await chain.walk(lambda _: view, settings.follow_cnames or delegated)
    except Fault:
        if settings.follow_cnames or not (settings.zone or (delegated and not settings.check)):
            raise
    if chain.nodes:
        name, node = next(reversed(chain.nodes.items()))
        entry = msgspec.structs.replace(entry, name=name, zone=settings.zone or node.zone)
    target = await _delegation(account, entry) if delegated else None
    if target and settings.check and target not in chain.nodes:
        found = f"It points to {entry.name} now. " if entry.name != origin else ""
        raise Fault(
            Reason.DELEGATION_MISSING,
            f"{account.name} serves this challenge at another name. {found}"
            f"Create this record: {origin}. CNAME {target}.",
        )
    if target:
        entry = msgspec.structs.replace(entry, name=target)
    elif not is_within(entry.name, entry.zone):
        raise Fault(
            Reason.INVALID_SETTING,
            f"{entry.name} is not in the zone that was set by hand, {entry.zone}.",
        )
    if has_slots:
        entry = msgspec.structs.replace(entry, slot=entry.name)
    return Placement(entry, await _shadow_warning(view, entry, chain.nodes.get(origin)))


def too_many_cnames(origin: str) -> Fault:
    return Fault(
        Reason.CNAME_LOOP,
        f"The CNAME records that start at {origin} form a loop, or a chain of more than "
        f"{MAX_CNAMES}. Make them end at a name that can hold a TXT record.",
    )


async def _delegation(account: Account, entry: Entry) -> str | None:
    try:
        return await account.client.delegation(entry.record)
    except ProviderError as error:
        raise blocked_by(error) from None


async def _shadow_warning(view: View, entry: Entry, node: Node | None) -> Failing | None:
    domain = entry.record.domain
    if node and node.answered and entry.name == PREFIX + domain:
        with suppress(Fault):
            if await view.rests_on_wildcard(domain, node.zone):
                return Failing(
                    Reason.WILDCARD_SHADOWED,
                    f"{domain} seems to resolve only through a wildcard, which stops covering it "
                    f"while the TXT record exists. Give {domain} a record of its own.",
                )
    return None
