"""The standalone server for tests: in this process on a skipping clock, or as a real process."""

import asyncio
import base64
import json
import os
import re
import secrets
import shutil
import socket
import subprocess
import sys
import time
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path

import aiohttp
import dns.asyncquery
import dns.message
from click.testing import CliRunner

from solvers.cli.root import root
from solvers.http01.responder import CHALLENGE_PATH
from solvers.standalone.server import serving
from solvers.standalone.server_config import load
from tests.clocks import SkippingClock
from tests.lab.bind import free_port

REPO = Path(__file__).parents[1]
PROGRAM = str(Path(sys.executable).with_name("acme-solver"))
THUMBPRINT = "NzbLsXh8uDCcd-6MNwXF4W_7noWXFZAfHkxZsRGC9Xs"
BUILTIN_ZONE = "acme.example.net"
FREE_PORTS = ("--http-listen=127.0.0.1:0", "--api-listen=127.0.0.1:0")


def digest():
    """It has the form of a token too."""
    return secrets.token_urlsafe(32)


def challenge(domain="www.example.test"):
    token = digest()
    return {"domain": domain, "token": token, "keyAuth": f"{token}.{THUMBPRINT}"}


def basic(credential):
    return "Basic " + base64.b64encode(credential.encode()).decode()


def zone_entry(folder, bind, name, extra=""):
    """BIND is not on port 53, so the check must go through it as a resolver."""
    (folder / "tsig.key").write_text(bind.key.secret)
    config = "".join(f"config.{k} = {json.dumps(v)}\n" for k, v in bind.rfc2136({}).items())
    checks = extra or f'nameservers = "{bind.address}"'
    return (
        f'[[zones]]\nname = "{name}"\nprovider = "rfc2136"\nrecursive_only = true\n{checks}\n'
        f'{config}config.tsigSecret = {{ file = "tsig.key" }}\n'
    )


def builtin_zone(listen="127.0.0.1:0"):
    """Top-level keys go before it."""
    return f"""
dns_listen = "{listen}"
[[zones]]
name = "{BUILTIN_ZONE}"
provider = "builtin"
config = {{ nameservers = ["ns.{BUILTIN_ZONE}"], addresses = ["127.0.0.1"] }}
"""


def self_signed(folder, stem="api"):
    """A certificate for 127.0.0.1 that is its own CA."""
    chain, key = folder / f"{stem}.crt", folder / f"{stem}.key"
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2"
    names = f"-subj /CN={secrets.token_hex(4)} -addext subjectAltName=IP:127.0.0.1"
    command = [*request.split(), *names.split(), "-out", chain, "-keyout", key]
    subprocess.run(command, check=True, capture_output=True)
    return chain, key


@contextmanager
def running_pebble(folder, resolver):
    """Gives its directory's URL, the file to trust it by, and the port where it asks for tokens."""
    chain, key = self_signed(folder, "pebble")
    port, http_port = free_port(), free_port()
    settings = {"listenAddress": f"127.0.0.1:{port}", "httpPort": http_port, "tlsPort": 1}
    settings |= {"certificate": str(chain), "privateKey": str(key)}
    (folder / "pebble.json").write_text(json.dumps({"pebble": settings}))
    env = {"PEBBLE_VA_NOSLEEP": "1", "PEBBLE_WFE_NONCEREJECT": "0", "PEBBLE_AUTHZREUSE": "0"}
    command = [shutil.which("pebble"), "-config", folder / "pebble.json", "-dnsserver", resolver]
    with (
        (folder / "pebble.log").open("w") as log,
        subprocess.Popen(command, env=env, stdout=log, stderr=log) as pebble,
    ):
        try:
            while not is_open(port):
                assert pebble.poll() is None, (folder / "pebble.log").read_text()
                time.sleep(0.05)
            yield f"https://127.0.0.1:{port}/dir", chain, http_port
        finally:
            pebble.kill()


def is_open(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def manual_example(marker):
    """The one code block of docs/standalone.md that holds `marker`."""
    manual = (REPO / "docs/standalone.md").read_text()
    (block,) = (b for b in re.findall(r"```\w+\n(.*?)```", manual, re.S) if marker in b)
    return block


async def exchange(address, request):
    """Send raw bytes, and return the response's head."""
    reader, writer = await connect(address)
    try:
        writer.write(request)
        return await asyncio.wait_for(reader.readuntil(b"\r\n\r\n"), 30)
    finally:
        writer.close()


def connect(address):
    host, _, port = address.rpartition(":")
    return asyncio.open_connection(host.strip("[]"), int(port))


class Remote:
    """Talks to a server that has `state`, `http_address` and `api_url`."""

    tls = True
    flags = ()

    @property
    def admin(self):
        return (self.state / "admin.credential").read_text().strip()

    async def clients(self, *arguments):
        """Run `serve clients`. It has an event loop of its own, so it gets a thread."""
        command = ["serve", f"--state-dir={self.state}", *self.flags, "clients", *arguments]
        result = await asyncio.to_thread(CliRunner().invoke, root, command)
        # A server in this process logs to the same captured stream, each line after a date.
        result.stdout_bytes = re.sub(rb"(?m)^\d{4}-\d\d-\d\d .*\n", b"", result.stdout_bytes)
        return result

    async def add_client(self, name, domains=(), targets=()):
        scope = [*(f"--domain={one}" for one in domains), *(f"--target={one}" for one in targets)]
        result = await self.clients("add", name, *scope)
        assert result.exit_code == 0, result.output
        return result.stdout.strip()

    async def ask(self, name, rdtype="TXT", over=dns.asyncquery.udp, **settings):
        host, _, port = self.dns_address.rpartition(":")
        query = dns.message.make_query(name, rdtype, **settings)
        return await over(query, host, timeout=30, port=int(port))

    async def txt(self, name):
        reply = await self.ask(name, over=dns.asyncquery.tcp)
        return sorted(one.strings[0].decode() for rrset in reply.answer for one in rrset)

    async def update(self, account, value):
        """As lego and cert-manager spell it."""
        headers = {"X-Api-User": account["username"], "X-Api-Key": account["password"]}
        body = {"SubDomain": account["subdomain"], "Txt": value}
        url = self.api_url + "/acme-dns/update"
        return await self.request("POST", url, json=body, headers=headers)

    async def request(self, method, url, **settings):
        async with (
            aiohttp.ClientSession() as session,
            session.request(method, url, allow_redirects=False, ssl=self.tls, **settings) as reply,
        ):
            reply.body = await reply.text()
            return reply

    async def post(self, path, body, credential=None):
        headers = {"Authorization": basic(credential or self.admin)}
        return await self.request("POST", self.api_url + path, json=body, headers=headers)

    async def fetch(self, token, host="www.example.test", **headers):
        """What the CA gets: the body of a 200, or else the status."""
        headers = {"Host": host} | {k.replace("_", "-"): v for k, v in headers.items()}
        url = f"http://{self.http_address}{CHALLENGE_PATH}{token}"
        reply = await self.request("GET", url, headers=headers)
        return reply.body if reply.status == 200 else reply.status

    async def metrics(self):
        headers = {"Authorization": basic(self.admin)}
        return (await self.request("GET", self.api_url + "/metrics", headers=headers)).body


@asynccontextmanager
async def in_process(folder, toml="", clock=None, **flags):
    (folder / "config.toml").write_text(toml)
    server = Remote()
    server.state, server.clock = folder / "state", clock or SkippingClock()
    here = {"http_listen": "127.0.0.1:0", "api_listen": "127.0.0.1:0"}
    flags = {**here, "state_dir": str(server.state), **flags}
    server.flags = [f"--config={folder / 'config.toml'}"]
    server.flags += [f"--store={flags['store']}"] if flags.get("store") else []
    async with serving(load(folder / "config.toml", flags), server.clock) as running:

        async def reload(toml):
            (folder / "config.toml").write_text(toml)
            await running.reload(load(folder / "config.toml", flags))

        server.http_address, server.api_url = running.address("http_listen"), running.api_url
        server.dns_address, server.reload = running.address("dns_listen"), reload
        yield server


class Process(Remote):
    def __init__(self, folder, *flags, command=None, env=None):
        self.state = folder / "state"
        self._output = folder / f"serve-{secrets.token_hex(3)}.log"
        command = command or [PROGRAM, "serve", *FREE_PORTS, f"--state-dir={self.state}"]
        with self._output.open("w") as output:
            self.process = subprocess.Popen(
                [*command, *flags],
                stdout=output,
                stderr=output,
                cwd=folder,
                env=os.environ | (env or {}),
            )

    @property
    def output(self):
        return self._output.read_text()

    def __enter__(self):
        deadline = time.monotonic() + 60
        while "Ready." not in self.output:
            if self.process.poll() is not None or time.monotonic() > deadline:
                self.kill()
                raise AssertionError(f"The server did not start:\n{self.output}")
            time.sleep(0.01)
        self.http_address = re.search(r"HTTP-01 +(\S+)", self.output)[1]
        self.dns_address = (re.findall(r"^DNS +(\S+)", self.output, re.M) or [None])[0]
        self.api_url = re.search(r"API +(\S+)", self.output)[1]
        return self

    def __exit__(self, *_):
        self.kill()

    def kill(self):
        self.process.kill()
        self.process.wait()
