"""TLS proxies before the API server and the CA, for faults that the real ones will not show.

Each request gets a short name, its `what`, which rules match as a shell pattern:

    ApiProxy   "create pods", "patch challenges/status", "watch leases", "* ingresses"
    CaProxy    "directory", "nonce", "account", "order", "authorization" (a read), "deactivate",
               "challenge" (a read), "accept"

    proxy.reply("accept", 429, "<html>...", {"Retry-After": "60"})   # never reaches the server
    proxy.lose_reply("create services")           # lands, then the connection is dropped
    proxy.rewrite("authorization", lambda body: body | {"status": "expired"}, times=None)
    hold = proxy.hold("create pods")              # with landed=True the reply is held instead
    await hold.reached(); ...; hold.release()
    proxy.delay_watch("pods", 5)                  # ApiProxy only, like drop_watches()
    proxy.seen("accept")                          # Requests, with .time, .path and .body

A rule applies `times` times (None: until `rule.cancel()`), to the requests for which
`when(request)` is true, and counts them in `rule.hits`. The first rule that matches wins.
"""

import asyncio
import base64
import json
import re
import time
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatch
from weakref import WeakSet

import aiohttp
from aiohttp import web
from multidict import CIMultiDict
from yarl import URL

from tests.lab import pki
from tests.lab.issuer import USER_AGENT
from tests.lab.layout import API_URL, CA_URL, spare_address
from tests.lab.waiting import eventually

_NOT_PASSED = ("connection", "content-length", "transfer-encoding", "accept-encoding", "upgrade")


@dataclass
class Request:
    what: str
    path: str
    body: bytes
    time: float  # time.monotonic()


class Rule:
    def __init__(self, pattern, action, times=1, when=None):
        self.hits = 0
        self.action = action
        self.released = asyncio.Event()
        self._pattern, self._times, self._when = pattern, times, when

    def takes(self, request):
        if self.hits == self._times or not fnmatch(request.what, self._pattern):
            return False
        if self._when and not self._when(request):
            return False
        self.hits += 1
        return True

    async def reached(self):
        await eventually(lambda: self.hits, what=f"a request like {self._pattern!r}")

    def cancel(self):
        self._times = self.hits
        self.released.set()

    release = cancel


class _Hold(Rule):
    _waiting = False

    async def wait(self):
        self._waiting = True
        await self.released.wait()

    async def reached(self):
        await eventually(lambda: self._waiting, what=f"a request like {self._pattern!r}")


def _passed(headers):
    return CIMultiDict((k, v) for k, v in headers.items() if k.lower() not in _NOT_PASSED)


def _response(status, body, headers):
    headers = CIMultiDict(headers or {})
    if not isinstance(body, str | bytes):
        body = json.dumps(body)
        headers.setdefault("Content-Type", "application/json")
    headers.setdefault("Content-Type", "text/html")
    return web.Response(status=status, body=body, headers=headers)


class _Proxy:
    upstream = None

    async def __aenter__(self):
        self._rules, self._requests, self._handlers = [], [], WeakSet()
        host = spare_address()
        self.url = f"https://{host}:8443"
        self._client = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(ssl=pki.client_context(), limit=0),
            timeout=aiohttp.ClientTimeout(),
            skip_auto_headers=["Accept-Encoding", "Content-Type"],
        )
        self._runner = web.ServerRunner(web.Server(self._handle), shutdown_timeout=0.05)
        await self._runner.setup()
        await web.TCPSite(self._runner, host, 8443, ssl_context=pki.server_context(host)).start()
        return self

    async def __aexit__(self, *_):
        # The runner no longer knows of those whose sender has gone, such as an idle watch.
        for handler in list(self._handlers):
            handler.cancel()
        await self._runner.cleanup()
        await self._client.close()

    def seen(self, pattern="*"):
        return [request for request in self._requests if fnmatch(request.what, pattern)]

    def on(self, pattern, action, **limits):
        """`await action(request, forward)` gives a web.Response, or None to drop the connection."""
        self._rules.append(Rule(pattern, action, **limits))
        return self._rules[-1]

    def reply(self, pattern, status, body="", headers=None, **limits):
        async def action(request, forward):
            return _response(status, body, headers)

        return self.on(pattern, action, **limits)

    def lose_reply(self, pattern, **limits):
        async def action(request, forward):
            await forward()

        return self.on(pattern, action, **limits)

    def rewrite(self, pattern, change, headers=None, **limits):
        """Pass a successful reply's JSON through `change`, which returns JSON, text or bytes."""

        async def action(request, forward):
            reply = await forward()
            if reply.status >= 400:
                return reply
            reply.headers.update(headers or {})
            return _response(reply.status, change(json.loads(reply.body)), reply.headers)

        return self.on(pattern, action, **limits)

    def hold(self, pattern, landed=False, **limits):
        """A held request goes on when released, even if its sender has died meanwhile."""

        async def action(request, forward):
            reply = await forward() if landed else None
            await rule.wait()
            return reply if landed else await forward()

        rule = _Hold(pattern, action, **limits)
        self._rules.append(rule)
        return rule

    async def _handle(self, incoming):
        self._handlers.add(asyncio.current_task())
        with suppress(aiohttp.ClientError, ConnectionError):
            body = await incoming.read()
            rule = None
            if what := self._name(incoming, body):
                request = Request(what, incoming.path_qs, body, time.monotonic())
                self._requests.append(request)
                rule = next((rule for rule in self._rules if rule.takes(request)), None)

            def forward():
                return self._forward(incoming, body, what)

            reply = await (rule.action(request, forward) if rule else forward())
            if reply is not None:
                return reply
        if incoming.transport:
            incoming.transport.abort()
        return web.Response(status=502)

    async def _forward(self, incoming, body, what):
        # The Host header is passed on: Pebble builds its URLs from it, so they name the proxy.
        async with self._client.request(
            incoming.method,
            URL(self.upstream + incoming.raw_path, encoded=True),
            headers=_passed(incoming.headers),
            data=body or None,
            allow_redirects=False,
        ) as reply:
            return await self._relay(incoming, reply, what)

    async def _relay(self, incoming, reply, what):
        body = await reply.read()
        return web.Response(status=reply.status, body=body, headers=_passed(reply.headers))


class CaProxy(_Proxy):
    """Give its `url` to an issuer as `ca`. The issuer's own requests are not counted or touched."""

    upstream = CA_URL

    def _name(self, incoming, body):
        if incoming.headers.get("User-Agent") == USER_AGENT:
            return None
        step = incoming.path.split("/")[1]
        signed = json.loads(body).get("payload", "") if body else ""
        changes = bool(base64.urlsafe_b64decode(signed + "=="))
        return {
            "dir": "directory",
            "nonce-plz": "nonce",
            "sign-me-up": "account",
            "my-account": "account",
            "authZ": "deactivate" if changes else "authorization",
            "chalZ": "accept" if changes else "challenge",
        }.get(step, "order")


class ApiProxy(_Proxy):
    """Give it to `install.start` or `install.kubeconfig` as `via`."""

    upstream = API_URL
    _PATH = re.compile(
        r"/(?:api|apis/[^/]+)/[^/]+(?:/namespaces/[^/]+(?=/))?/([^/]+)(?:/([^/]+))?(/[^/]+)?"
    )

    def __init__(self):
        self._delays = defaultdict(float)
        self._watches = {}

    def delay_watch(self, resource, seconds):
        """Deliver this resource's watch events so much later, in order. 0 frees those in wait."""
        self._delays[resource] = seconds

    def drop_watches(self, resource=None):
        """Cut the open watches, and lose the events that were being delayed."""
        for transport, watched in self._watches.items():
            if resource in (None, watched):
                transport.abort()

    def _name(self, incoming, body):
        if not (match := self._PATH.fullmatch(incoming.path)):
            return f"{incoming.method.lower()} {incoming.path}"
        resource, name, subresource = match.groups("")
        read = "watch" if incoming.query.get("watch") else "get" if name else "list"
        verb = {"GET": read, "POST": "create", "PUT": "update"}.get(incoming.method)
        return f"{verb or incoming.method.lower()} {resource}{subresource}"

    async def _relay(self, incoming, reply, what):
        verb, resource = what.split(" ", 1)
        if verb != "watch" or reply.status != 200:
            return await super()._relay(incoming, reply, what)
        stream = web.StreamResponse(headers=_passed(reply.headers))
        await stream.prepare(incoming)
        chunks, transport = asyncio.Queue(), incoming.transport

        async def receive():
            with suppress(aiohttp.ClientError):
                async for chunk in reply.content.iter_any():
                    chunks.put_nowait((time.monotonic(), chunk))
            chunks.put_nowait(None)

        receiving = asyncio.create_task(receive())
        self._watches[transport] = resource
        try:
            while item := await chunks.get():
                while (left := item[0] + self._delays[resource] - time.monotonic()) > 0:
                    await asyncio.sleep(min(left, 0.1))
                await stream.write(item[1])
        finally:
            receiving.cancel()
            del self._watches[transport]
        return stream
