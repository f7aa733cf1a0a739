"""A model of kube-apiserver. tests/integration/test_api_contract.py holds it to the real one.

Stored objects are never changed in place, so old versions can be kept and compared.
"""

import asyncio
import time
from collections import defaultdict
from functools import lru_cache

from msgspec.json import decode, encode

from solvers.kube.errors import ApiError, Conflict

_WITH_STATUS = {"pods", "services", "ingresses", "httproutes", "challenges", "solverchallenges"}
_RETURNED_WHEN_DELETED = {"pods", "services"}
_SERVER_OWNED = ("uid", "creationTimestamp", "deletionTimestamp", "deletionGracePeriodSeconds")


@lru_cache(4096)
def route(path):
    """The plural, namespace, name and subresource; each is empty if the path has none."""
    parts = path.split("/")[3 if path.startswith("/api/") else 4 :]
    namespace, parts = (parts[1], parts[2:]) if parts[0] == "namespaces" else ("", parts)
    plural, name, subresource = [*parts, "", ""][:3]
    return plural, namespace, name, subresource


@lru_cache(4096)
def stamp(seconds):
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(seconds))


def merged(target, patch):
    """RFC 7386."""
    if not isinstance(patch, dict):
        return patch
    result = dict(target) if isinstance(target, dict) else {}
    for name, value in patch.items():
        if value is None:
            result.pop(name, None)
        else:
            result[name] = merged(result.get(name), value)
    return result


def _selects(namespace, selector, obj):
    if obj is None or namespace not in ("", obj["metadata"].get("namespace")):
        return False
    labels = obj["metadata"].get("labels", {})
    terms = (term.partition("=") for term in selector.split(",") if term)
    return all(
        name in labels and (not sign or labels[name] == value) for name, sign, value in terms
    )


class Feed:
    """What one watch has yet to send. None among the lines is its end."""

    def __init__(self, namespace, selector):
        self.lines = []
        self.waiting = asyncio.Event()
        self._filter = (namespace, selector)

    def offer(self, old, new, version):
        was, stays = _selects(*self._filter, old), _selects(*self._filter, new)
        if stays:
            self.send("MODIFIED" if was else "ADDED", new)
        elif was:
            self.send("DELETED", merged(old, {"metadata": {"resourceVersion": str(version)}}))

    def send(self, event, obj):
        self.lines.append(encode({"type": event, "object": obj}))
        self.waiting.set()

    def end(self):
        self.lines.append(None)
        self.waiting.set()

    def take(self):
        lines, self.lines = self.lines, []
        self.waiting.clear()
        return lines


class ApiServer:
    def __init__(self, now):
        self.objects = defaultdict(dict)
        """By plural, then by namespace and name."""
        self.observers = []
        """Each is called with the plural, the old object and the new one, after every change."""
        self.admit = lambda plural, obj: None
        """May refuse a create. As with a real quota, it comes before the name is looked at."""
        self.feeds = defaultdict(list)
        self.version = 1
        self._now = now
        self._history = defaultdict(list)
        self._compacted = 0

    async def request(self, method, path, query, body=None):
        return self.handle(method, path, query, body)

    async def stream(self, path, query):
        feed = self.watch(path, query)
        while await feed.waiting.wait():
            for line in feed.take():
                if line is None:
                    return
                yield line

    def handle(self, method, path, query, body):
        plural, namespace, name, subresource = route(path)
        if method == "GET" and name:
            return encode(self._existing(plural, namespace, name))
        if method == "GET":
            selector = query.get("labelSelector", "")
            items = [o for o in self.all(plural) if _selects(namespace, selector, o)]
            return encode({"metadata": {"resourceVersion": str(self.version)}, "items": items})
        sent = decode(body)
        if method == "POST":
            return encode(self.create(plural, sent))
        if method == "PUT":
            return encode(self._replace(plural, namespace, name, sent))
        if method == "PATCH":
            return encode(self._patch(plural, namespace, name, subresource, sent))
        obj = self._existing(plural, namespace, name)
        _require(plural, obj, sent.get("preconditions", {}))
        return encode(self.delete(plural, obj, sent.get("gracePeriodSeconds")))

    def watch(self, path, query):
        plural, namespace, _, _ = route(path)
        feed, since = Feed(namespace, query.get("labelSelector", "")), int(query["resourceVersion"])
        if since < self._compacted:
            feed.send("ERROR", {"code": 410, "message": "too old resource version"})
            feed.end()
            return feed
        for old, new, version in self._history[plural]:
            if version > since:
                feed.offer(old, new, version)
        self.feeds[plural].append(feed)
        return feed

    def compact(self):
        self._compacted = self.version
        self._history.clear()

    def all(self, plural):
        return list(self.objects[plural].values())

    def get(self, plural, namespace, name):
        return self.objects[plural].get((namespace, name))

    def current(self, plural, obj):
        """The newest form of this very object; None once it is gone."""
        found = self.objects[plural].get(_place(obj))
        return found if found and found["metadata"]["uid"] == obj["metadata"]["uid"] else None

    def create(self, plural, sent):
        self.admit(plural, sent)
        if _place(sent) in self.objects[plural]:
            raise Conflict(409, f'{plural} "{_place(sent)[1]}" already exists')
        born = {"uid": f"uid-{self.version + 1}", "creationTimestamp": stamp(int(self._now()))}
        obj = {**sent, "metadata": sent["metadata"] | born}
        if plural in _WITH_STATUS:
            obj.pop("status", None)
        return self._commit(plural, None, obj)

    def change(self, plural, obj, patch):
        """Patch this very object, status and all, if it still exists."""
        if found := self.current(plural, obj):
            self._update(plural, found, merged(found, patch))

    def delete(self, plural, obj, grace=None):
        if not (obj := self.current(plural, obj)):
            return None
        meta = obj["metadata"]
        ended = obj.get("status", {}).get("phase") in ("Failed", "Succeeded")
        if grace is None and "deletionTimestamp" in meta:
            grace = meta["deletionGracePeriodSeconds"]
        elif plural != "pods" or ended or not obj["spec"].get("nodeName"):
            grace = 0
        elif grace is None:
            grace = obj["spec"].get("terminationGracePeriodSeconds", 30)
        stays = grace or meta.get("finalizers")
        if (stays or plural == "pods") and grace < meta.get("deletionGracePeriodSeconds", 1e9):
            due = stamp(int(self._now()) + grace)
            marks = {"deletionTimestamp": due, "deletionGracePeriodSeconds": grace}
            obj = self._commit(plural, obj, merged(obj, {"metadata": marks}))
        if not stays:
            self._commit(plural, obj, None)
        return obj if stays or plural in _RETURNED_WHEN_DELETED else {"kind": "Status"}

    def _existing(self, plural, namespace, name):
        if obj := self.get(plural, namespace, name):
            return obj
        raise ApiError(404, f'{plural} "{name}" not found')

    def _replace(self, plural, namespace, name, sent):
        if plural == "leases" and not self.get(plural, namespace, name):
            if "uid" in sent["metadata"]:
                raise _conflict(plural, name)
            return self.create(plural, sent)
        old = self._existing(plural, namespace, name)
        _require(plural, old, sent["metadata"])
        kept = {field: old["metadata"].get(field) for field in _SERVER_OWNED}
        return self._update(plural, old, merged(sent, {"metadata": kept}))

    def _patch(self, plural, namespace, name, subresource, patch):
        old = self._existing(plural, namespace, name)
        _require(plural, old, patch.get("metadata", {}), ("resourceVersion",))
        allowed = {k: v for k, v in patch.items() if (k == "status") == bool(subresource)}
        return self._update(plural, old, merged(old, allowed))

    def _update(self, plural, old, new):
        meta = new["metadata"] | {"resourceVersion": old["metadata"]["resourceVersion"]}
        if (new := {**new, "metadata": meta}) == old:
            return old
        if meta.get("deletionGracePeriodSeconds") == 0 and not meta.get("finalizers"):
            self._commit(plural, old, None)
            return new
        return self._commit(plural, old, new)

    def _commit(self, plural, old, new):
        self.version += 1
        if new:
            new = {**new, "metadata": new["metadata"] | {"resourceVersion": str(self.version)}}
            self.objects[plural][_place(new)] = new
        else:
            del self.objects[plural][_place(old)]
        self._history[plural].append((old, new, self.version))
        for feed in self.feeds[plural]:
            feed.offer(old, new, self.version)
        for observer in self.observers:
            observer(plural, old, new)
        return new


def _place(obj):
    return obj["metadata"].get("namespace", ""), obj["metadata"]["name"]


def _require(plural, obj, conditions, fields=("uid", "resourceVersion")):
    meta = obj["metadata"]
    if any(conditions.get(field, meta[field]) != meta[field] for field in fields):
        raise _conflict(plural, meta["name"])


def _conflict(plural, name):
    return Conflict(409, f'Operation cannot be fulfilled on {plural} "{name}"')
