"""What the fakes of Cloudflare, DigitalOcean, Azure and Akamai share.

Each serves HTTP on a loopback port from a thread of its own, and publishes its TXT records into a
real BIND:

    with FakeCloudflare(bind) as cloudflare:
        cloudflare.add_zone("example.test")
        context = Context(endpoints=cloudflare.endpoints)
"""

import asyncio
import json
import threading
import time

from aiohttp import web


class Refusal(Exception):
    def __init__(self, status, body, headers=None):
        self.status, self.body, self.headers = status, body, headers


class JsonService:
    """A subclass gives `routes`, `authenticate`, `too_many`, `add_zone` and `seed`."""

    rate_limit = None
    """The documented (requests, seconds)."""

    def __init__(self, bind, host="127.0.0.1"):
        self.bind, self.host = bind, host
        self.requests = []
        """(method, path) of each request."""
        self.rivals = []
        """Functions to run, one just before each coming write, as another writer would."""
        self._arrivals = []

    @property
    def writes(self):
        return [request for request in self.requests if request[0] != "GET"]

    def use_up_rate_limit(self):
        self._arrivals += [time.time()] * self.rate_limit[0]

    def publish(self, zone, name, ttl, rdata):
        self.bind.replace_txt(zone, {name: (ttl, rdata)})

    def has_cname(self, name):
        return self.bind.rrset(name, "CNAME") is not None

    def counts(self, request):
        """Whether the request counts towards `rate_limit`."""
        return True

    @web.middleware
    async def _gateway(self, request, handler):
        self.requests.append((request.method, request.path))
        body = await request.read()
        try:
            self.authenticate(request, body)
            self._pace(request)
            if request.method != "GET" and self.rivals and self.counts(request):
                self.rivals.pop(0)()
            return await handler(request)
        except Refusal as refusal:
            return web.json_response(refusal.body, status=refusal.status, headers=refusal.headers)

    def _pace(self, request):
        if self.counts(request):
            limit, window = self.rate_limit
            self._arrivals = [at for at in self._arrivals if at > time.time() - window]
            if len(self._arrivals) >= limit:
                raise self.too_many(self._arrivals[0] + window)
            self._arrivals.append(time.time())

    async def json_of(self, request):
        if request.content_type != "application/json":
            raise web.HTTPUnsupportedMediaType
        return json.loads(await request.read())

    def __enter__(self):
        app = web.Application(middlewares=[self._gateway])
        app.add_routes(self.routes())
        self._runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1)
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self._run(self._runner.setup())
        self._run(web.TCPSite(self._runner, self.host, 0).start())
        self.url = f"http://{self.host}:{self._runner.addresses[0][1]}"
        return self

    def __exit__(self, *_):
        self._run(self._runner.cleanup())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def _run(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()


def zone_holding(name, zones):
    return max((zone for zone in zones if f".{name}".endswith(f".{zone}")), key=len)
