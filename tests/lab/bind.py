"""A real BIND on a free loopback port, and a client to read and seed any BIND.

with Bind(tmp_path, ["example.test"]) as bind:
    bind.add("www.example.test", "A", "192.0.2.1")
    assert bind.txt("_acme-challenge.example.test") == []
"""

import base64
import errno
import secrets
import shutil
import socket
import subprocess
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import dns.exception
import dns.flags
import dns.message
import dns.name
import dns.opcode
import dns.query
import dns.rcode
import dns.rdatatype
import dns.tsig
import dns.update
import dns.zone

TIMEOUT = 30


@dataclass(frozen=True)
class Key:
    name: str = "acme"
    secret: str = field(default_factory=lambda: base64.b64encode(secrets.token_bytes(32)).decode())
    algorithm: str = "hmac-sha256"

    @property
    def tsig(self):
        algorithm = dns.tsig.HMAC_MD5 if self.algorithm == "hmac-md5" else self.algorithm
        return dns.tsig.Key(self.name, self.secret, algorithm)


def free_port(host="127.0.0.1"):
    """Free for TCP and UDP, and below the ephemeral range so that no client takes it meanwhile."""
    while True:
        port = 12000 + secrets.randbelow(18000)
        with socket.socket() as tcp, socket.socket(type=socket.SOCK_DGRAM) as udp:
            try:
                tcp.bind((host, port))
                udp.bind((host, port))
            except OSError as error:
                if error.errno != errno.EADDRINUSE:
                    raise
            else:
                return port


def quoted(text):
    """`text` as the data of a TXT record, split into strings of at most 255 characters."""
    parts = [text[at : at + 255] for at in range(0, len(text) or 1, 255)]
    return " ".join('"' + p.replace("\\", "\\\\").replace('"', '\\"') + '"' for p in parts)


class BindClient:
    """Reads and edits the zones of a running server. Record data is in zone-file syntax."""

    def __init__(self, host, port, key):
        self.host, self.port, self.key = host, port, key

    @property
    def address(self):
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    def query(self, name, rdtype):
        return dns.query.tcp(dns.message.make_query(name, rdtype), self.host, TIMEOUT, self.port)

    def rrset(self, name, rdtype="TXT"):
        """The set at exactly this name (no CNAME is followed), or None."""
        wanted = dns.name.from_text(name), dns.rdatatype.from_text(rdtype)
        answer = self.query(name, rdtype).answer
        return next((rrset for rrset in answer if (rrset.name, rrset.rdtype) == wanted), None)

    def txt(self, name):
        """The values at a name, sorted, each with its strings joined."""
        return sorted(b"".join(data.strings).decode() for data in self.rrset(name) or ())

    def ttl(self, name, rdtype="TXT"):
        rrset = self.rrset(name, rdtype)
        return rrset.ttl if rrset else None

    def serial(self, zone):
        """It grows by one with each update that changes something."""
        return self.rrset(zone, "SOA")[0].serial

    def zone_of(self, name):
        name = dns.name.from_text(name)
        while not self.rrset(name.to_text(), "SOA"):
            name = name.parent()
        return name.to_text(omit_final_dot=True)

    def snapshot(self, zone):
        """Every record but the SOA, as sorted (name, TTL, type, data)."""
        transfer = dns.query.xfr(
            self.host, zone, port=self.port, keyring=self.key.tsig, relativize=False, lifetime=60
        )
        return sorted(
            (name.to_text(True), ttl, data.rdtype.name, data.to_text())
            for name, ttl, data in dns.zone.from_xfr(transfer, relativize=False).iterate_rdatas()
            if data.rdtype != dns.rdatatype.SOA
        )

    def add(self, name, rdtype, *data, ttl=60, zone=None):
        self._edit(name, zone, lambda update, owner: update.add(owner, ttl, rdtype, *data))

    def seed(self, name, values, ttl=60):
        """Add TXT values, given as plain text."""
        self.add(name, "TXT", *map(quoted, values), ttl=ttl)

    def delete(self, name, rdtype="TXT", *data, zone=None):
        """Delete these records, or with none given the whole set."""
        self._edit(name, zone, lambda update, owner: update.delete(owner, rdtype, *data))

    def replace_txt(self, zone, sets):
        """Set the TXT data of several names at once: {name: (ttl, [data, ...])}."""
        sets = list(sets.items())
        for start in range(0, len(sets), 100):
            update = dns.update.UpdateMessage(zone, keyring=self.key.tsig)
            for name, (ttl, data) in sets[start : start + 100]:
                update.delete(dns.name.from_text(name), "TXT")
                for item in data:
                    update.add(dns.name.from_text(name), ttl, "TXT", item)
            self.send(update)

    def send(self, update):
        rcode = dns.query.tcp(update, self.host, TIMEOUT, self.port).rcode()
        if rcode != dns.rcode.NOERROR:
            raise RuntimeError(f"BIND answered {dns.rcode.to_text(rcode)} to:\n{update}")

    def _edit(self, name, zone, change):
        update = dns.update.UpdateMessage(zone or self.zone_of(name), keyring=self.key.tsig)
        change(update, dns.name.from_text(name))
        self.send(update)


class Bind(BindClient):
    """An authoritative server.

    zones         names, or {name: extra zone-file lines}. Each has SOA, NS ns.ZONE and its address,
                  unless the lines bring their own `@ NS`.
    key, keys     TSIG keys that may update every zone; the helpers use `key`
    options       more text for the `options` block
    zone_options  {name: text} in place of a zone's allow-update clause
    primary       the Bind whose zones this one copies; see `secondary`
    forward_to    a server with a host and a port, which makes this one a caching resolver
    host, port    `host` must be an address of some interface; ::1 is served too with `ipv6`
    prefix        a command to run named under, such as ["ip", "netns", "exec", NAME]
    """

    def __init__(
        self,
        directory,
        zones=("example.test",),
        *,
        key=None,
        keys=(),
        options="",
        zone_options=None,
        primary=None,
        forward_to=None,
        host="127.0.0.1",
        port=None,
        ipv6=False,
        negative_ttl=1,
        prefix=(),
    ):
        super().__init__(host, port or free_port(), key or Key())
        self.directory = Path(directory) / f"bind-{host}-{self.port}"
        self.zones = dict(zones) if isinstance(zones, Mapping) else dict.fromkeys(zones, "")
        self.keys = [self.key, *keys]
        self.primary, self._forward_to = primary, forward_to
        self._prefix = list(prefix)
        self._process = None
        self.directory.mkdir(parents=True, exist_ok=True)
        for zone, lines in self.zones.items():
            if not primary:
                (self.directory / f"{zone}.db").write_text(
                    f"$TTL 60\n@ SOA ns admin 1 3600 600 86400 {negative_ttl}\n"
                    + ("" if "@ NS" in lines else f"@ NS ns\nns A {host}\n")
                    + f"{lines}\n"
                )
        self._write_config(options, zone_options or {}, ipv6)

    def secondary(self, **settings):
        """A server, not yet started, that forwards updates here and lags until `catch_up`."""
        return Bind(
            self.directory.parent,
            list(self.zones),
            key=self.key,
            keys=self.keys[1:],
            primary=self,
            **settings,
        )

    def catch_up(self, zone):
        """Make a secondary transfer the zone, and wait until it has."""
        notify = dns.message.make_query(zone, "SOA", flags=dns.flags.AA)
        notify.set_opcode(dns.opcode.NOTIFY)
        serial = self.primary.serial(zone)
        dns.query.tcp(notify, self.host, TIMEOUT, self.port)
        self._wait(lambda: self.serial(zone) >= serial)

    def rfc2136(self, secret):
        """Settings for the rfc2136 provider. `secret` is the field that refers to `key.secret`."""
        return {
            "nameserver": self.address,
            "tsigKeyName": self.key.name,
            "tsigAlgorithm": self.key.algorithm.replace("-", "").upper(),
            **secret,
        }

    @property
    def log(self):
        return (self.directory / "named.log").read_text()

    def start(self):
        named = shutil.which("named") or "/usr/sbin/named"
        command = [*self._prefix, named, "-g", "-n", "1", "-c", self.directory / "named.conf"]
        with (self.directory / "named.log").open("a") as log:
            self._process = subprocess.Popen(command, stdout=log, stderr=log)
        try:
            self._wait(lambda: all(self.rrset(zone, "SOA") for zone in self.zones))
        except BaseException:
            self.stop()
            raise
        return self

    def stop(self):
        """Updates are journalled, so they are back after another `start`."""
        if self._process:
            self._process.kill()
            self._process.wait()
            self._process = None

    __enter__ = start

    def __exit__(self, *_):
        self.stop()

    def _wait(self, condition):
        deadline = time.monotonic() + 2 * TIMEOUT
        while self._process.poll() is None and time.monotonic() < deadline:
            with suppress(OSError, EOFError, dns.exception.DNSException):
                if condition():
                    return
            time.sleep(0.02)
        raise RuntimeError(f"BIND did not get ready:\n{self.log[-3000:]}")

    def _write_config(self, options, zone_options, ipv6):
        holders = "".join(f'key "{key.name}"; ' for key in self.keys)
        recursion = "recursion no;"
        if to := self._forward_to:
            recursion = f"forward only; forwarders {{ {to.host} port {to.port}; }};"
        text = f"""
            options {{
                directory "{self.directory}";
                pid-file none; session-keyfile none; reuseport no;
                listen-on port {self.port} {{ {self.host}; }};
                listen-on-v6 port {self.port} {{ {"::1" if ipv6 else "none"}; }};
                {recursion} dnssec-validation no; notify no; check-integrity no;
                allow-transfer {{ {holders} }};
                {options}
            }};
            controls {{ }};
        """
        for key in self.keys:
            text += f'key "{key.name}" {{ algorithm {key.algorithm}; secret "{key.secret}"; }};\n'
        for zone in self.zones:
            if primary := self.primary:
                source = f'{primary.host} port {primary.port} key "{self.key.name}"'
                role = f"type secondary; primaries {{ {source}; }}; allow-notify {{ any; }};"
                access = "allow-update-forwarding { any; };"
            else:
                role, access = "type primary;", f"allow-update {{ {holders} }};"
            access = zone_options.get(zone, access)
            text += f'zone "{zone}" {{ {role} file "{zone}.db"; {access} }};\n'
        (self.directory / "named.conf").write_text(text)
