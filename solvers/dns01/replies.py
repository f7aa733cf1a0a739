"""Reading DNS replies."""

from collections.abc import Sequence

import dns.flags
from dns.message import Message
from dns.rdatatype import CNAME, NS, RdataType
from dns.rrset import RRset

from solvers.model import limits
from solvers.model.dns_names import is_within, text_of


def is_authoritative(reply: Message) -> bool:
    return bool(reply.flags & dns.flags.AA)


def rrset_in(section: Sequence[RRset], name: str, rdtype: RdataType) -> RRset | None:
    return next((r for r in section if r.rdtype == rdtype and text_of(r.name) == name), None)


def told(reply: Message, zone: str, rdtype: RdataType) -> RRset | None:
    """A set at a zone's name, whether the reply is an answer or a referral."""
    return rrset_in([*reply.answer, *reply.authority], zone, rdtype)


def hosts_of(reply: Message, zone: str) -> list[str]:
    return sorted(text_of(ns.target) for ns in told(reply, zone, NS) or ())[: limits.MAX_NS_HOSTS]


def alias_of(reply: Message, name: str) -> str | None:
    cname = rrset_in(reply.answer, name, CNAME)
    return text_of(cname[0].target) if cname else None


def closest(reply: Message, name: str, rdtype: RdataType) -> str:
    """The longest owner of such a record at or above `name`, or an empty string."""
    owners = (text_of(r.name) for r in (*reply.answer, *reply.authority) if r.rdtype == rdtype)
    return max((owner for owner in owners if is_within(name, owner)), key=len, default="")


def is_believed(reply: Message, name: str, zone: str) -> bool:
    """Unbound sees through a lame server only if that is a resolver, or refers it upwards."""
    upwards = any(r.rdtype == NS for r in reply.authority) and not is_within(
        closest(reply, name, NS), zone
    )
    return is_authoritative(reply) or not (reply.flags & dns.flags.RA or upwards)
