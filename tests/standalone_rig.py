"""The standalone server for tests: in this process on a skipping clock, or as a real process."""

import asyncio
import base64
import json
import os
import re
import secrets
import subprocess
import sys
import time
from contextlib import asynccontextmanager
from pathlib import Path

import aiohttp

from solvers.http01.responder import CHALLENGE_PATH
from solvers.standalone.credentials import Credentials
from solvers.standalone.server import serving
from solvers.standalone.server_config import load
from solvers.standalone.store import open_store
from tests.clocks import SkippingClock

REPO = Path(__file__).parents[1]
PROGRAM = str(Path(sys.executable).with_name("acme-solver"))
THUMBPRINT = "NzbLsXh8uDCcd-6MNwXF4W_7noWXFZAfHkxZsRGC9Xs"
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


def self_signed(folder, stem="api"):
    """A certificate for 127.0.0.1 that is its own CA."""
    chain, key = folder / f"{stem}.crt", folder / f"{stem}.key"
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2"
    names = f"-subj /CN={secrets.token_hex(4)} -addext subjectAltName=IP:127.0.0.1"
    command = [*request.split(), *names.split(), "-out", chain, "-keyout", key]
    subprocess.run(command, check=True, capture_output=True)
    return chain, key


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

    @property
    def admin(self):
        return (self.state / "admin.credential").read_text().strip()

    def add_client(self, name, domains=(), targets=()):
        db = open_store(self.state)
        try:
            return Credentials(db).add(name, domains, targets)
        finally:
            db.close()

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
    config = load(folder / "config.toml", {**here, "state_dir": str(server.state), **flags})
    async with serving(config, server.clock) as running:
        server.http_address, server.api_url = running.http_address, running.api_url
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
        self.api_url = re.search(r"API +(\S+)", self.output)[1]
        return self

    def __exit__(self, *_):
        self.kill()

    def kill(self):
        self.process.kill()
        self.process.wait()
