"""The lab's BIND, at NODE_IP:53. It is the resolver of Pebble and of every process in the lab.

Each name under example.test points at Traefik until a test says otherwise. Updates and transfers
are signed with the key `lab` (HMAC-SHA256, `Zones.secret`). It is a root server too, so unknown
names do not exist, and it recurses, so a test can delegate to a server of its own on port 53 of a
spare address.
"""

import asyncio
import secrets
import subprocess
from pathlib import Path

import dns.asyncquery
import dns.message
import dns.name
import dns.query
import dns.rcode
import dns.rdatatype
import dns.tsig
import dns.update
import dns.zone

from tests.lab.api import b64
from tests.lab.layout import NODE_IP, ZONE, lab_file

# The folder that the distributions' AppArmor profile lets named use. The lab has its own copy.
SERVER_FOLDER = Path("/var/cache/bind")
NAME_SERVER = f"ns.{ZONE}"
KEY_NAME = "lab"
_ZONE_HEAD = f"$TTL 5\n@ SOA {NAME_SERVER}. hostmaster.{ZONE}. 1 60 60 600 5\n@ NS {NAME_SERVER}.\n"


def _primary(name, records):
    file = SERVER_FOLDER / f"{name}.zone"
    file.write_text(_ZONE_HEAD + records + "\n")
    return f'{{ type primary; file "{file}"; allow-update {{ key {KEY_NAME}; }}; }};'


def configure_server():
    """Write BIND's files and return its command."""
    secret = b64(secrets.token_bytes(32))
    lab_file("tsig.secret").write_text(secret)
    key = f'key "{KEY_NAME}" {{ algorithm hmac-sha256; secret "{secret}"; }};'
    (SERVER_FOLDER / "rndc.key").write_text(key)
    root = _primary("root", f"{ZONE}. NS {NAME_SERVER}.\n{NAME_SERVER}. A {NODE_IP}")
    main = _primary(ZONE, "\n".join(f"{name} A {NODE_IP}" for name in ("@", "ns", "*")))
    (SERVER_FOLDER / "named.conf").write_text(f"""
        {key}
        options {{
            directory "{SERVER_FOLDER}"; pid-file none; session-keyfile none;
            listen-on {{ {NODE_IP}; }}; listen-on-v6 {{ none; }};
            allow-recursion {{ any; }}; allow-transfer {{ key {KEY_NAME}; }}; allow-new-zones yes;
            max-ncache-ttl 1; dnssec-validation no; notify no;
        }};
        controls {{ inet {NODE_IP} allow {{ any; }} keys {{ {KEY_NAME}; }}; }};
        zone "." {root}
        zone "{ZONE}" {main}
    """)
    return ["named", "-g", "-n", "1", "-c", SERVER_FOLDER / "named.conf"]


class Zones:
    """Names are absolute, with or without the final dot. Values are in zone file syntax."""

    address = NODE_IP

    def __init__(self):
        self.secret = lab_file("tsig.secret").read_text()
        self._key = dns.tsig.Key(KEY_NAME, self.secret, "hmac-sha256")

    async def lookup(self, name, kind="TXT"):
        """The values at a name, sorted. TXT values come without their outer quotes."""
        reply = await dns.asyncquery.tcp(dns.message.make_query(name, kind), NODE_IP, 20)
        wanted = dns.rdatatype.from_text(kind)
        values = (value for rrset in reply.answer if rrset.rdtype == wanted for value in rrset)
        return sorted(value.to_text().strip('"') for value in values)

    async def set(self, name, kind, *values, ttl=5, zone=None):
        """Replace the values of one type at a name. With no values, delete them."""
        name = dns.name.from_text(name)
        update = dns.update.UpdateMessage(zone or await self.zone_of(name), keyring=self._key)
        update.delete(name, kind)
        for value in values:
            absolute = kind in ("CNAME", "NS") and not value.endswith(".")
            update.add(name, ttl, kind, f"{value}." if absolute else value)
        reply = await dns.asyncquery.tcp(update, NODE_IP, 20)
        assert not reply.rcode(), f"BIND answered {dns.rcode.to_text(reply.rcode())} for {name}"

    async def point(self, name, *addresses):
        """Point a name at these addresses, or with none back at Traefik."""
        await self.set(name, "A", *addresses or [NODE_IP])

    async def zone_of(self, name):
        """The closest enclosing zone that this server holds."""
        name = dns.name.from_text(str(name))
        while True:
            query = dns.message.make_query(name, "SOA", flags=0)
            reply = await dns.asyncquery.tcp(query, NODE_IP, 20)
            if any(r.name == name and r.rdtype == dns.rdatatype.SOA for r in reply.answer):
                return name
            name = name.parent()

    async def add_zone(self, name, records=""):
        """Serve a new zone, open to the lab's key, and delegate to it from its parent."""
        await self.set(name, "NS", NAME_SERVER)
        await self.rndc("addzone", name, _primary(name, records))

    async def rndc(self, *words):
        command = ["rndc", "-s", NODE_IP, "-k", SERVER_FOLDER / "rndc.key", *words]
        await asyncio.to_thread(subprocess.run, command, check=True)

    async def records(self, under, kind=None):
        """Every (name, type, TTL, value) at or below a name, in its zone, except the SOA."""
        origin, top = await self.zone_of(under), dns.name.from_text(under)
        transfer = dns.query.xfr(NODE_IP, origin, keyring=self._key, relativize=False, lifetime=60)
        zone = await asyncio.to_thread(dns.zone.from_xfr, transfer, relativize=False)
        found = [
            (name.to_text(omit_final_dot=True), value.rdtype.name, ttl, value.to_text())
            for name, ttl, value in zone.iterate_rdatas()
            if name.is_subdomain(top)
        ]
        return sorted(r for r in found if r[1] != "SOA" and kind in (None, r[1]))
