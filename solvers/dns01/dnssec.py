"""Whether a validating resolver would accept a zone's keys, and an answer that they sign.

This foretells the CA's verdict and secures nothing: the DS in a TLD is believed, and proofs of
absence are not read. A zone that is signed in a way not known here counts as unsigned.
"""

import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import islice

import dns.exception
import dns.rdataset
from dns.dnssectypes import Algorithm, DSDigest
from dns.message import Message
from dns.name import Name
from dns.rdatatype import CNAME, DNAME, DNSKEY, DS, RRSIG, SOA, TXT
from dns.rdtypes.ANY.DNSKEY import DNSKEY as Key
from dns.rdtypes.ANY.DS import DS as Digest
from dns.rrset import RRset

from solvers.dns01.replies import closest, rrset_in, told
from solvers.model import limits

with warnings.catch_warnings(action="ignore"):
    # It names DSA, of which cryptography warns.
    import dns.dnssec

Keys = Mapping[Name, Sequence[Key]]
"""By the zone that signs with them."""

_RSA = (Algorithm.RSASHA256, Algorithm.RSASHA512)
_ALGORITHMS = (*_RSA, Algorithm.ECDSAP256SHA256, Algorithm.ECDSAP384SHA384, Algorithm.ED25519)
_DIGESTS = (DSDigest.SHA256, DSDigest.SHA384)


def digests_in(reply: Message, zone: str) -> set[Digest] | None:
    """The DS records that a parent gives. None if a resolver may go by one not known here."""
    listed = told(reply, zone, DS) or ()
    if any(ds.algorithm not in _ALGORITHMS for ds in listed):
        return None
    # Resolvers ignore a SHA-1 digest beside a stronger one.
    return {ds for ds in listed if ds.digest_type in _DIGESTS}


def keys_in(reply: Message, zone: str, digests: set[Digest], now: float) -> Keys:
    """The zone's keys, if one that the parent names has signed them."""
    if not (found := rrset_in(reply.answer, zone, DNSKEY)):
        return {}
    keys = [key for key in islice(found, limits.MAX_DNSSEC_KEYS) if _is_cheap(key)]
    named = [
        key
        for key in keys
        if any(dns.dnssec.make_ds(found.name, key, kind) in digests for kind in _DIGESTS)
    ]
    return {found.name: keys} if _is_signed(reply, found, {found.name: named}, now) else {}


def is_bogus(reply: Message, name: str, keys: Keys, now: float) -> bool:
    """Whether what a reply to a TXT question says of `name` lacks a good signature."""
    grounds = (
        rrset_in(reply.answer, name, TXT)
        # The CNAME that a DNAME stands for is never signed.
        or rrset_in(reply.answer, closest(reply, name.partition(".")[2], DNAME), DNAME)
        or rrset_in(reply.answer, name, CNAME)
        or rrset_in(reply.authority, closest(reply, name, SOA), SOA)
    )
    return grounds is not None and not _is_signed(reply, grounds, keys, now)


def _is_signed(reply: Message, rrset: RRset, keys: Keys, now: float) -> bool:
    signatures = (
        signature
        for each in (*reply.answer, *reply.authority)
        if (each.name, each.rdtype, each.covers) == (rrset.name, RRSIG, rrset.rdtype)
        for signature in each
    )
    pairs = (
        (signature, key)
        for signature in islice(signatures, limits.MAX_DNSSEC_KEYS)
        for key in keys.get(signature.signer, ())
        if dns.dnssec.key_id(key) == signature.key_tag
    )
    for signature, key in islice(pairs, limits.MAX_SIGNATURES_TRIED):
        least, most = limits.SIGNATURE_CLOCK_SKEW
        skew = min(max((signature.expiration - signature.inception) / 10, least), most)
        moment = min(max(now, signature.inception), signature.expiration)
        if abs(moment - now) <= skew:
            with suppress(dns.exception.DNSException, ValueError):
                only = {signature.signer: dns.rdataset.from_rdata(0, key)}
                dns.dnssec.validate_rrsig(rrset, signature, {**only}, now=moment)
                return True
    return False


def _is_cheap(key: Key) -> bool:
    """A tenant chooses the key, and an outsize RSA key would hold up the event loop."""
    if key.algorithm in _RSA:
        exponent_bytes = int.from_bytes(key.key[:1])
        return 0 < exponent_bytes <= 8 and len(key.key) <= 1 + exponent_bytes + 4096 // 8
    return key.algorithm in _ALGORITHMS
