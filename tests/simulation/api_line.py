"""One replica's connection to the model API server, with its rights, delays and dead watches."""

import asyncio
from functools import partial

from solvers.kube.errors import ApiError
from tests.simulation.api_server import route
from tests.simulation.dns_services import call_webhook
from tests.simulation.issuers import WEBHOOK_GROUP

_FAILURES = {
    "refused": partial(ApiError, 503, "the server is shutting down"),
    "lost": partial(ApiError, 0, "no answer from the API server: connection reset"),
    "silent": partial(ApiError, 0, "the API server did not answer in time"),
}
_VERBS = {"GET": "get", "POST": "create", "PUT": "update", "PATCH": "patch", "DELETE": "delete"}
_BETWEEN_BOOKMARKS = 61.0


class ApiLine:
    def __init__(self, replica, service):
        self._replica, self._world, self._service = replica, replica.world, service

    def request(self, method, path, query, body=None):
        replica, world = self._replica, self._world
        if path.startswith(f"/apis/{WEBHOOK_GROUP}/"):
            return call_webhook(replica, body)
        target = route(path)
        effect = partial(self._handle, method, path, query, body)
        if method != "GET" and self._service == "api" and replica.alive:
            effect = world.on_api_write(replica, method, target, body, effect)
        what = f"{method} {target[0]} {target[2]}"
        return replica.call(self._service, what, effect, _FAILURES)

    async def stream(self, path, query):
        replica, world = self._replica, self._world
        if world.faults.is_down("api"):
            raise _FAILURES["refused"]()
        self._require_right("watch", path)
        feed = world.api.watch(path, query)
        replica.feeds.append(feed)
        self._pace(feed, float(query["timeoutSeconds"]))
        try:
            while await feed.waiting.wait():
                lines = feed.take()
                await asyncio.sleep(0.001 + world.random.random() * world.watch_lag)
                while (held := replica.watches_held_until.get(feed.plural, 0)) > world.loop.now:
                    await asyncio.sleep(held - world.loop.now)
                for version, line in lines:
                    if feed.broken:
                        raise _FAILURES["lost"]()
                    if line is None:
                        return
                    world.disturbances.on_delivery(replica, version)
                    yield line
        finally:
            replica.feeds.remove(feed)
            if feed in world.api.feeds[feed.plural]:
                world.api.feeds[feed.plural].remove(feed)

    def _pace(self, feed, left):
        """A bookmark each minute, and a last one as the server ends the watch."""

        def tick():
            if feed in self._world.api.feeds[feed.plural]:
                feed.bookmark(self._world.api.version)
                if left > _BETWEEN_BOOKMARKS:
                    self._pace(feed, left - _BETWEEN_BOOKMARKS)
                else:
                    feed.end()

        self._world.loop.after(min(left, _BETWEEN_BOOKMARKS), tick)

    def _handle(self, method, path, query, body):
        self._require_right(_VERBS[method], path)
        return self._world.api.handle(method, path, query, body)

    def _require_right(self, verb, path):
        plural, namespace, _, _ = route(path)
        if self._world.faults.forbids(namespace) and plural != "namespaces":
            where = f'in the namespace "{namespace}"' if namespace else "at the cluster scope"
            raise ApiError(
                403,
                f'{plural} is forbidden: User "system:serviceaccount:acme-solver:acme-solver" '
                f'cannot {verb} resource "{plural}" in API group "" {where}',
            )
