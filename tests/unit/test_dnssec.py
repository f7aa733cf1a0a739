"""What the generated zones do not reach: the edges of a signature's life, and bounds on work."""

import dns.message
import dns.rrset
import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from solvers.dns01 import dnssec
from solvers.model import limits

NAME, HOUR = "example.test", 3600
START, END = 1_800_000_000, 1_800_000_000 + 100 * HOUR
PRIVATE = Ed25519PrivateKey.from_private_bytes(bytes(32))
KEY = dns.dnssec.make_dnskey(PRIVATE.public_key(), "ED25519")
TXT = dns.rrset.from_text(f"{NAME}.", 60, "IN", "TXT", '"value"')
SIGNATURE = dns.dnssec.sign(TXT, PRIVATE, TXT.name, KEY, START, END)


def is_bogus(signatures, now=START):
    reply = dns.message.Message()
    reply.answer = [TXT, dns.rrset.from_rdata_list(TXT.name, 60, signatures)]
    return dnssec.is_bogus(reply, NAME, {TXT.name: [KEY]}, now)


@pytest.mark.parametrize(("hours", "bogus"), [(-11, True), (-9, False), (109, False), (111, True)])
def test_a_clock_may_be_off_by_a_tenth_of_a_signatures_life(hours, bogus):
    assert is_bogus([SIGNATURE], START + hours * HOUR) is bogus


def test_only_a_few_signatures_are_tried():
    bad = [SIGNATURE.replace(signature=bytes([n]) * 64) for n in range(limits.MAX_SIGNATURES_TRIED)]
    assert not is_bogus([*bad[1:], SIGNATURE])
    assert is_bogus([*bad, SIGNATURE])


@pytest.mark.parametrize(("algorithm", "digest"), [(5, "2 " + "00" * 32), (13, "1 " + "00" * 20)])
def test_a_zone_that_rests_on_sha1_counts_as_unsigned(algorithm, digest):
    reply = dns.message.Message()
    reply.authority = [dns.rrset.from_text(TXT.name, 60, "IN", "DS", f"1 {algorithm} {digest}")]
    assert not dnssec.digests_in(reply, NAME)
