"""Dynamic updates (RFC 2136), signed with TSIG: BIND, Knot, PowerDNS and others."""

import asyncio
import base64
import ipaddress
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from urllib.parse import urlsplit

import dns.asyncquery
import dns.exception
import dns.message
import dns.name
import dns.rcode
import dns.rrset
import dns.tsig
import dns.update
from dns.rdataclass import IN
from dns.rdatatype import TXT
from dns.rdtypes.ANY.TXT import TXT as TxtData

from providers.api import Capabilities, Config, Context, Provider, Secret, TxtRecord
from providers.errors import (
    ConfigError,
    CredentialsRefused,
    ProviderError,
    ProviderTimeout,
    RecordRejected,
    ZoneNotFound,
)
from providers.net.names import server_addresses
from providers.txt_values import strings

_ALGORITHMS = {
    "HMACMD5": dns.tsig.HMAC_MD5,
    "HMACSHA1": dns.tsig.HMAC_SHA1,
    "HMACSHA224": dns.tsig.HMAC_SHA224,
    "HMACSHA256": dns.tsig.HMAC_SHA256,
    "HMACSHA384": dns.tsig.HMAC_SHA384,
    "HMACSHA512": dns.tsig.HMAC_SHA512,
}
# What the records of one message may take. A datagram this size, signed, is not fragmented.
_UDP_ROOM, _TCP_ROOM = 900, 60_000
_UDP_WAITS = (2.0, 3.0, 5.0)
_TCP_WAIT = 10.0
_TTL_READ_WAIT = 3.0
_TTL_READERS = 16


class Rfc2136Config(Config):
    nameserver: str
    tsig_key_name: str = ""
    tsig_secret: Secret | None = None
    tsig_algorithm: str = ""
    protocol: str = ""


class Rfc2136(Provider[Rfc2136Config]):
    """Any DNS server that takes dynamic updates, such as BIND, Knot or PowerDNS."""

    capabilities = Capabilities(batch_size=200)

    def __init__(self, config: Rfc2136Config, context: Context) -> None:
        super().__init__(config, context)
        self._host, self._port = _parse_server(config.nameserver.strip())
        self._key = _parse_key(config)
        if config.protocol.upper() not in ("", "UDP", "TCP"):
            raise ConfigError("protocol must be UDP or TCP.")
        self._tcp = config.protocol.upper() == "TCP"

    async def add(self, zone: str, records: Sequence[TxtRecord]) -> None:
        addresses = await self._addresses()
        # An added record sets the TTL of the whole set, other people's values included.
        ttls = await self._stored_ttls({record.name for record in records}, addresses[0])
        for chunk in self._chunks(zone, records):
            update = dns.update.UpdateMessage(zone, keyring=self._key)
            for record in chunk:
                update.add(f"{record.name}.", ttls.get(record.name, record.ttl), _data(record))
            await self._apply(update, zone, addresses)

    async def remove(self, zone: str, records: Sequence[TxtRecord]) -> None:
        addresses = await self._addresses()
        for chunk in self._chunks(zone, records):
            update = dns.update.UpdateMessage(zone, keyring=self._key)
            for record in chunk:
                update.delete(f"{record.name}.", _data(record))
            await self._apply(update, zone, addresses)

    def _chunks(self, zone: str, records: Sequence[TxtRecord]) -> Iterator[list[TxtRecord]]:
        """Several datagrams rather than one TCP message, as a firewall may pass only UDP."""
        chunk: list[TxtRecord] = []
        used = 0
        for record in records:
            size = len(record.name.removesuffix(zone)) + len(record.value) + 16
            if chunk and used + size > (_TCP_ROOM if self._tcp else _UDP_ROOM):
                yield chunk
                chunk, used = [], 0
            chunk.append(record)
            used += size
        if chunk:
            yield chunk

    async def _addresses(self) -> list[str]:
        try:
            return await server_addresses(self._host)
        except OSError:
            raise ProviderError(f"nameserver: {self._host} does not resolve.") from None

    async def _stored_ttls(self, names: set[str], address: str) -> dict[str, int]:
        """As many as can be read: a server may take updates from us and yet refuse queries."""
        ttls = {}

        async def read() -> None:
            while names:
                name = names.pop()
                if stored := await self._txt(name, address):
                    # An answer made from a wildcard is no set at this name.
                    sibling = await self._txt(f"_absent.{name.partition('.')[2]}", address)
                    if not sibling or set(sibling) != set(stored):
                        ttls[name] = stored.ttl

        readers = [read() for _ in range(min(len(names), _TTL_READERS))]
        with suppress(TimeoutError):
            await asyncio.wait_for(asyncio.gather(*readers), _TTL_READ_WAIT)
        return ttls

    async def _txt(self, name: str, address: str) -> dns.rrset.RRset | None:
        with suppress(dns.exception.DNSException, OSError, EOFError):
            query = dns.message.make_query(name, TXT, use_edns=0, flags=0)
            if self._key:
                # The key may select the view.
                query.use_tsig(self._key)
            answer = (await self._exchange(query, address)).answer
            if answer and answer[0].rdtype == TXT:
                return answer[0]
        return None

    async def _apply(self, update: dns.message.Message, zone: str, addresses: list[str]) -> None:
        while True:
            try:
                reply = await self._exchange(update, addresses[0])
            except (dns.exception.Timeout, OSError, EOFError) as error:
                if len(addresses) == 1:
                    raise self._unreachable(error) from None
                addresses.pop(0)
            except dns.exception.DNSException as error:
                raise self._bad_reply(error, zone) from None
            else:
                if reply.rcode() != dns.rcode.NOERROR:
                    raise self._refusal(reply.rcode(), zone)
                return

    async def _exchange(self, message: dns.message.Message, address: str) -> dns.message.Message:
        if not self._tcp:
            for wait in _UDP_WAITS:
                try:
                    return await dns.asyncquery.udp(
                        message, address, wait, self._port, raise_on_truncation=True
                    )
                except dns.message.Truncated:
                    break
                except dns.exception.Timeout:
                    if wait == _UDP_WAITS[-1]:
                        raise
        return await dns.asyncquery.tcp(message, address, _TCP_WAIT, self._port)

    def _unreachable(self, error: Exception) -> ProviderError:
        used, other = ("TCP", "UDP") if self._tcp else ("UDP", "TCP")
        kind = ProviderTimeout if isinstance(error, dns.exception.Timeout) else ProviderError
        return kind(
            f"Name server {self.config.nameserver} does not answer over {used}. "
            f"Check its address and the firewall, or set protocol to {other}."
        )

    def _bad_reply(self, error: dns.exception.DNSException, zone: str) -> ProviderError:
        server, key = self.config.nameserver, self.config.tsig_key_name
        if isinstance(error, dns.tsig.PeerBadKey):
            algorithm = self.config.tsig_algorithm or "HMACMD5 (the default)"
            return CredentialsRefused(
                f"{server} knows no TSIG key {key} with algorithm {algorithm} for this update "
                "(BADKEY). Check tsigKeyName and tsigAlgorithm."
            )
        if isinstance(error, dns.tsig.PeerBadSignature | dns.tsig.BadSignature):
            return CredentialsRefused(
                f"{server} has another secret for TSIG key {key} (BADSIG). The secret must be "
                "the base64 text from the server's key file, encoded no further."
            )
        if isinstance(error, dns.tsig.PeerBadTime | dns.tsig.BadTime):
            return CredentialsRefused(
                f"The clocks of this host and {server} differ by over five minutes (BADTIME)."
            )
        return ProviderError(
            f"{server} sent a malformed reply to an update of {zone} ({type(error).__name__}). "
            "Check that it is a primary server for that zone."
        )

    def _refusal(self, rcode: dns.rcode.Rcode, zone: str) -> ProviderError:
        server, code = self.config.nameserver, dns.rcode.to_text(rcode)
        sender = f"key {self.config.tsig_key_name}" if self._key else "an unsigned update"
        if rcode in (dns.rcode.NOTAUTH, dns.rcode.NOTZONE):
            return ZoneNotFound(
                f"{server} does not take updates for a zone {zone} from {sender} ({code}). "
                "Name its primary server, or set the zone by hand if it has another name there."
            )
        if rcode == dns.rcode.REFUSED:
            # An update policy can cover some names of a batch and not others.
            return RecordRejected(
                f"{server} does not let {sender} change this TXT record in {zone} (REFUSED). "
                "Grant it in the zone's update policy."
            )
        kind = RecordRejected if rcode == dns.rcode.SERVFAIL else ProviderError
        return kind(f"{server} could not update {zone} ({code}). Its log has the cause.")


def _data(record: TxtRecord) -> TxtData:
    return TxtData(IN, TXT, strings(record.value))


def _parse_server(text: str) -> tuple[str, int]:
    with suppress(ValueError):
        return str(ipaddress.ip_address(text)), 53
    with suppress(ValueError):
        parts = urlsplit(f"//{text}")
        if parts.hostname and parts.port != 0 and re.fullmatch(r"[-\w.:%\[\]]{1,260}", text):
            return parts.hostname, parts.port or 53
    raise ConfigError("nameserver must be HOST, HOST:PORT or [IPv6]:PORT.")


def _parse_key(config: Rfc2136Config) -> dns.tsig.Key | None:
    spelled = config.tsig_algorithm.upper().removesuffix(".").removesuffix(".SIG-ALG.REG.INT")
    algorithm = _ALGORITHMS.get(spelled.replace("-", "") or "HMACMD5")
    if algorithm is None:
        raise ConfigError(f"tsigAlgorithm must be one of {', '.join(_ALGORITHMS)}.")
    if bool(config.tsig_key_name) != bool(config.tsig_secret):
        raise ConfigError("Set both tsigKeyName and the TSIG secret (tsigSecret), or neither.")
    if not config.tsig_secret:
        return None
    text = config.tsig_secret.reveal()
    try:
        secret = base64.b64decode("".join(text.split()), validate=True)
    except ValueError:
        raise ConfigError(f"tsigSecret must be base64 text. {_what_it_is(text)}") from None
    try:
        return dns.tsig.Key(dns.name.from_text(config.tsig_key_name), secret, algorithm)
    except dns.exception.DNSException:
        raise ConfigError("tsigKeyName is not a DNS name.") from None


def _what_it_is(text: str) -> str:
    if re.search(r'\bsecret\s+"', text):
        return "This is a whole key file, as from tsig-keygen: give only what follows `secret`."
    if "dns_rfc2136_secret" in text:
        return "This is certbot's credentials file: give only the value of dns_rfc2136_secret."
    return (
        "If that text was put under a Secret's data, base64 was undone once too often: put it "
        "under stringData."
    )
