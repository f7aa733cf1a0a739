"""A signed root, a TLD and the cases' zones, served by one BIND with a view for each server.

It needs port 53 and addresses of its own, so it runs in a network namespace.
"""

import os
import shutil
import socket
import subprocess
import time
from collections import defaultdict
from functools import cache

import dns.dnssec
import dns.zone
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa

from tests.lab.bind import TIMEOUT
from tests.zones.cases import ODD, SOUND, TLD, Host, Zone

ADDRESSES = {
    server: f"fd53::{number}" if server.endswith("ipv6") else f"10.53.0.{number}"
    for number, server in enumerate((*SOUND, *ODD), 1)
    if server != "unresolvable"
}
_REGISTRY = "referring"
_NOT_BIND = ("closed", "silent")
_WITHOUT_ZONES = (*_NOT_BIND, "refusing", "unresolvable", "root", _REGISTRY)
_DAY = 86_400


def claim_addresses():
    """Returns the silent server's sockets, which take questions and never read them."""
    commands = [f"address add {address} dev lo" for address in ADDRESSES.values()]
    script = "\n".join(["link set lo up", *commands])
    subprocess.run(["ip", "-batch", "-"], input=script, text=True, check=True)
    udp = socket.socket(type=socket.SOCK_DGRAM)
    udp.bind((ADDRESSES["silent"], 53))
    return udp, socket.create_server((ADDRESSES["silent"], 53))


@cache
def _key(number):
    algorithm, private = [
        ("ECDSAP256SHA256", lambda: ec.generate_private_key(ec.SECP256R1())),
        ("ED25519", ed25519.Ed25519PrivateKey.generate),
        ("RSASHA256", lambda: rsa.generate_private_key(65537, 1024)),
    ][number % 3]
    private = private()
    return private, dns.dnssec.make_dnskey(private.public_key(), algorithm, flags=257)


def _key_number(zone):
    return sum(zone.name.encode()) % 3


def _ds(zone):
    if zone.dnssec in ("", "no DS"):
        return None
    _, key = _key(_key_number(zone) + 3 * (zone.dnssec == "DS of another key"))
    ds = dns.dnssec.make_ds(f"{zone.name}.", key, "SHA256")
    return ds.replace(algorithm=200) if "unknown" in zone.dnssec else ds


def _lines(records):
    for owner, kind, data in records:
        if kind != "ADDRESS":
            yield f"{owner}. {kind} {data}"
        elif address := ADDRESSES.get(data):
            yield f"{owner}. {'AAAA' if ':' in address else 'A'} {address}"


def _delegation(child):
    for host in child.in_parent:
        yield child.name, "NS", f"{host.name}."
        if host.name.endswith(f".{child.name}"):
            yield host.name, "ADDRESS", host.glue
    if ds := _ds(child):
        yield child.name, "DS", ds


def _text(zone, children, recent, written, signed):
    records = [(zone.name, "SOA", "ns. admin. 1 3600 600 86400 3600"), *zone.records]
    records += [(zone.name, "NS", f"{host.name}.") for host in zone.in_zone]
    if recent:
        records += zone.recent + [line for child in children for line in _delegation(child)]
    added = zone.written if written else []
    head = "$TTL 3600\n"
    if not signed or zone.dnssec in ("", "DS and no keys"):
        return head + "\n".join(_lines(records + added)) + "\n"
    late = added if zone.dnssec == "changed after signing" else []
    text = head + "\n".join(_lines(records if late else records + added))
    parsed = dns.zone.from_text(text, f"{zone.name}.", relativize=False)
    start = time.time() - (30 if zone.dnssec == "expired" else 1) * _DAY
    keys = [_key(_key_number(zone))]
    dns.dnssec.sign_zone(parsed, keys=keys, inception=start, expiration=start + 7 * _DAY)
    return head + parsed.to_text(relativize=False) + "\n".join(_lines(late)) + "\n"


class Internet:
    def __init__(self, folder, cases):
        self._folder, self._process, self._files = folder, None, {}
        root, tld = Zone("", None, "signed"), Zone(TLD, None, "signed")
        for zone, host in ((root, "root"), (tld, _REGISTRY)):
            server = Host(f"{host}.{TLD}", host, host)
            zone.in_parent = zone.in_zone = [server]
            tld.records.append((server.name, "ADDRESS", host))
        self._zones = [zone for case in cases for zone in case.zones]
        self._children = defaultdict(list, {"": [tld]})
        for zone in self._zones:
            self._children[(zone.parent or tld).name].append(zone)
        self._top = {"root": [root], _REGISTRY: [tld]}
        hints = folder / "root.hints"
        hints.write_text(f". 3600 NS root.{TLD}.\nroot.{TLD}. 3600 A {ADDRESSES['root']}\n")
        self.hints, self.trust_anchor = hints, f". DS {_ds(root)}"

    def serve(self, written):
        """Start again, with or without the values."""
        self.stop()
        served = {server: at for server, at in ADDRESSES.items() if server not in _NOT_BIND}
        listed = "".join(f"{address}; " for address in served.values())
        config, log = self._folder / "named.conf", self._folder / "named.log"
        config.write_text(f"""
            options {{
                directory "{self._folder}"; pid-file none; session-keyfile none;
                listen-on {{ {listed} }}; listen-on-v6 {{ {listed} }}; max-cache-size 2m;
                recursion no; dnssec-validation no; notify no;
                check-integrity no; check-names primary ignore;
            }};
            controls {{ }};
            {"".join(self._view(server, written) for server in served)}
        """)
        named = shutil.which("named") or "/usr/sbin/named"
        with log.open("w") as output:
            self._process = subprocess.Popen([named, "-g", "-n1", "-c", config], stderr=output)
        deadline = time.monotonic() + TIMEOUT
        while " running\n" not in (said := log.read_text()):
            assert self._process.poll() is None and time.monotonic() < deadline, said[-3000:]
            time.sleep(0.02)
        unloaded = [line for line in said.splitlines() if "not loaded" in line]
        assert all("/failing:" in line for line in unloaded), unloaded

    def stop(self):
        if self._process:
            self._process.kill()
            self._process.wait()

    def _view(self, server, written):
        zones = self._top.get(server, [])
        if server not in _WITHOUT_ZONES:
            zones = zones + [zone for zone in self._zones if server in zone.servers]
        text = f"view {server} {{ match-destinations {{ {ADDRESSES[server]}; }};\n"
        if server == "truncating":
            text += "max-udp-size 512;\n"
        for zone in zones:
            file = os.devnull if server == "failing" else self._file(zone, server, written)
            text += f'zone "{zone.name}." {{ type primary; file "{file}"; }};\n'
        return text + "};\n"

    def _file(self, zone, server, written):
        recent = server != "outdated"
        written = bool(written and zone.written and recent and not server.startswith("lagging"))
        edition = (recent, written, server != "stripping")
        if (key := (zone.name, *edition)) not in self._files:
            self._files[key] = self._folder / f"{len(self._files)}.{zone.name}.db"
            self._files[key].write_text(_text(zone, self._children[zone.name], *edition))
        return self._files[key]
