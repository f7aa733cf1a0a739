"""Where a value must be written: the end of the CNAME chain, its zone, and its slot."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial

import msgspec

from providers import TxtRecord
from providers.errors import ProviderError
from solvers.dns01.account import Account
from solvers.dns01.failures import blocked_by
from solvers.dns01.view import Node, View
from solvers.model import limits
from solvers.model.dns01_options import Dns01Settings
from solvers.model.dns_names import PREFIX, is_within
from solvers.model.journal import Entry
from solvers.model.outcomes import Failing
from solvers.model.reasons import Fault, Reason
from solvers.model.txt_actions import Placement


class CnameChain:
    """The CNAMEs that start at a name. After a failed lookup it holds what was found so far."""

    def __init__(self, origin: str) -> None:
        self._origin = origin
        self.end = origin
        self.nodes: dict[str, Node] = {}

    async def walk(
        self,
        view_of: Callable[[str], View],
        follow: bool = True,
        *,
        through_wildcard: bool = False,
        is_last: Callable[[str], Awaitable[bool]] | None = None,
    ) -> None:
        while self.end not in self.nodes and len(self.nodes) <= limits.MAX_CNAMES:
            name, view = self.end, view_of(self.end)
            last = is_last is not None and await is_last(name)
            node = self.nodes[name] = await view.node(name, need_alias=follow, is_last=last)
            if not (follow and node.alias):
                return
            # A wildcard CNAME is mostly meant for the site, and leads to someone else's zone.
            doubtful = name == self._origin and not through_wildcard
            # One that covers its own target loops only until the record is there.
            if (doubtful or node.alias in self.nodes) and await view.is_wildcard_alias(name, node):
                return
            self.end = node.alias
        raise too_many_cnames(self._origin)


async def serves(account: Account, origin: str, name: str) -> bool:
    """Whether the provider says that `name` is one of its own, where a chain must end."""
    if not name.startswith(PREFIX):
        with suppress(ProviderError):
            record = TxtRecord(name, "", domain=origin.removeprefix(PREFIX))
            return await account.client.delegation(record) == name
    return False


async def place(
    view: View,
    account: Account,
    origin: str,
    value: str,
    settings: Dns01Settings,
    through_wildcard: bool = False,
) -> Placement:
    capabilities = account.capabilities
    ttl = (
        min(capabilities.ttl, limits.LONGEST_DNS_SETTING) if settings.ttl is None else settings.ttl
    )
    entry = Entry(origin, origin, settings.zone or "", value, ttl)
    has_slots = capabilities.values_per_name is not None
    try:
        target = await _delegation(account, entry)
    except Fault:
        # The provider may know the name only by where its CNAME leads.
        target = ""
    delegated, chain = target is not None, CnameChain(origin)
    cannot_stay = target not in (None, origin) or not is_within(origin, settings.zone or origin)
    follow = settings.follow_cnames or delegated
    try:
        # In a signed zone, a resolver that has denied one name goes on to deny its neighbours.
        if follow or not (settings.zone and view.recursive_only):
            await chain.walk(
                lambda _: view,
                follow,
                through_wildcard=through_wildcard or cannot_stay,
                is_last=partial(serves, account, origin),
            )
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
    if settings.check and any(node.intercepted for node in chain.nodes.values()):
        message = (
            f"A resolver answers in place of the servers of {entry.zone}, so this network seems "
            "to intercept port 53. The record is checked through the resolvers, which cannot show "
            "a lagging server. Set a settle time, or exempt acme-solver from the interception."
        )
        return Placement(entry, Failing(Reason.DNS_INTERCEPTED, message))
    return Placement(entry, await _shadow_warning(view, entry, chain.nodes.get(origin)))


def too_many_cnames(origin: str) -> Fault:
    return Fault(
        Reason.CNAME_LOOP,
        f"The CNAME records that start at {origin} form a loop, or a chain of more than "
        f"{limits.MAX_CNAMES}. Make them end at a name that can hold a TXT record.",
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
