"""A model of kube-apiserver. tests/integration/test_api_contract.py holds it to the real one.

Stored objects are never changed in place, so old versions can be kept and compared.
"""

import asyncio
import time
from bisect import bisect_right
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
    within = parts[0] == "namespaces" and len(parts) > 2
    namespace, parts = (parts[1], parts[2:]) if within else ("", parts)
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


def _selector(query):
    """The controller never gives both."""
    return query.get("fieldSelector") or query.get("labelSelector", "")


def _selects(namespace, selector, obj):
    if obj is None or namespace not in ("", obj["metadata"].get("namespace")):
        return False
    labels = obj["metadata"].get("labels", {})
    if selector.startswith("metadata.name="):
        labels = {"metadata.name": obj["metadata"]["name"]}
    terms = (term.partition("=") for term in selector.split(",") if term)
    return all(
        name in labels and (not sign or labels[name] == value) for name, sign, value in terms
    )


class Feed:
    """What one watch has yet to send: each line with the version of its change. None is the end."""

    def __init__(self, plural, namespace, selector, since):
        self.plural, self.namespace = plural, namespace
        self.lines = []
        self.waiting = asyncio.Event()
        self.silent = False
        """The connection is dead, and neither end has been told."""
        self.broken = False
        """What it has yet to send is lost."""
        self._filter = (namespace, selector)
        self._since = since

    def offer(self, old, new, version):
        if version <= self._since:
            return
        was, stays = _selects(*self._filter, old), _selects(*self._filter, new)
        if stays:
            self.send("MODIFIED" if was else "ADDED", new, version)
        elif was:
            last = merged(old, {"metadata": {"resourceVersion": str(version)}})
            self.send("DELETED", last, version)

    def bookmark(self, version):
        if version >= self._since:
            self.send("BOOKMARK", {"metadata": {"resourceVersion": str(version)}})

    def send(self, event, obj, version=None):
        self._put(version, encode({"type": event, "object": obj}))

    def end(self):
        self._put(None, None)

    def cut(self):
        self.silent, self.broken = False, True
        self.end()

    def _put(self, version, line):
        if not self.silent:
            self.lines.append((version, line))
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
        self._made = 0
        self._lists = []
        self._history = defaultdict(list)
        self._compacted = 0

    @property
    def next_uid(self):
        return f"uid-{self._made}"

    async def request(self, method, path, query, body=None):
        return self.handle(method, path, query, body)

    async def stream(self, path, query):
        feed = self.watch(path, query)
        while await feed.waiting.wait():
            for _, line in feed.take():
                if line is None:
                    return
                yield line

    def handle(self, method, path, query, body):
        plural, namespace, name, subresource = route(path)
        if method == "GET" and name:
            return encode(self._existing(plural, namespace, name))
        if method == "GET":
            return encode(self._page(plural, namespace, query))
        sent = decode(body)
        if method == "POST":
            return encode(self.create(plural, sent))
        if method == "PUT":
            return encode(self._replace(plural, namespace, name, sent))
        if method == "PATCH":
            manager = query.get("fieldManager")
            return encode(self.patch(plural, namespace, name, subresource, sent, manager))
        obj = self._existing(plural, namespace, name)
        _require(plural, obj, sent.get("preconditions", {}))
        return encode(self.delete(plural, obj, sent.get("gracePeriodSeconds")))

    def watch(self, path, query):
        plural, namespace, _, _ = route(path)
        since = int(query["resourceVersion"])
        feed = Feed(plural, namespace, _selector(query), since)
        if since < self._compacted:
            feed.send("ERROR", {"code": 410, "message": "too old resource version"})
            feed.end()
            return feed
        history = self._history[plural]
        for change in history[bisect_right(history, since, key=lambda change: change[2]) :]:
            feed.offer(*change)
        self.feeds[plural].append(feed)
        return feed

    def compact(self):
        self._compacted = self.version
        self._history.clear()

    def all_feeds(self):
        return [feed for feeds in self.feeds.values() for feed in feeds]

    def back_up(self):
        return self.version, {plural: dict(objects) for plural, objects in self.objects.items()}

    def restore(self, backup):
        """As from a backup of etcd. Every watch ends, and none is told what was undone."""
        for feed in self.all_feeds():
            feed.end()
        self.feeds.clear()
        self.version, saved = backup
        self.compact()
        for plural, objects in list(self.objects.items()):
            wanted = saved.get(plural, {})
            for place, old in list(objects.items()):
                if (
                    place not in wanted
                    or wanted[place]["metadata"]["uid"] != old["metadata"]["uid"]
                ):
                    del objects[place]
                    self._announce(plural, old, None)
            for place, new in wanted.items():
                if (old := objects.get(place)) is not new:
                    objects[place] = new
                    self._announce(plural, old, new)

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
        born = {"uid": self.next_uid, "creationTimestamp": stamp(int(self._now()))}
        self._made += 1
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

    def _page(self, plural, namespace, query):
        if "continue" in query:
            version, items = self._lists[int(query["continue"])]
        else:
            selector, version = _selector(query), self.version
            items = [obj for obj in self.all(plural) if _selects(namespace, selector, obj)]
        limit, metadata = int(query.get("limit", len(items))), {"resourceVersion": str(version)}
        if rest := items[limit:]:
            metadata["continue"] = str(len(self._lists))
            self._lists.append((version, rest))
        return {"metadata": metadata, "items": items[:limit]}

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

    def patch(self, plural, namespace, name, subresource, patch, manager=None):
        old = self._existing(plural, namespace, name)
        _require(plural, old, patch.get("metadata", {}), ("resourceVersion",))
        allowed = {k: v for k, v in patch.items() if (k == "status") == bool(subresource)}
        new = merged(old, allowed)
        if manager and new != old:
            new = merged(new, self.managed_by(new, manager, subresource))
        return self._update(plural, old, new)

    def managed_by(self, obj, manager, subresource):
        """The patch that records a write. Whoever may patch an object can send it, too."""
        who = {"manager": manager, "operation": "Update"}
        who |= {"subresource": subresource} if subresource else {}
        others = [
            entry
            for entry in obj["metadata"].get("managedFields", ())
            if (entry["manager"], entry.get("subresource", "")) != (manager, subresource)
        ]
        return {"metadata": {"managedFields": [*others, who | {"time": stamp(int(self._now()))}]}}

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
        self._announce(plural, old, new)
        return new

    def _announce(self, plural, old, new):
        for observer in self.observers:
            observer(plural, old, new)


def _place(obj):
    return obj["metadata"].get("namespace", ""), obj["metadata"]["name"]


def _require(plural, obj, conditions, fields=("uid", "resourceVersion")):
    meta = obj["metadata"]
    if any(conditions.get(field, meta[field]) != meta[field] for field in fields):
        raise _conflict(plural, meta["name"])


def _conflict(plural, name):
    return Conflict(409, f'Operation cannot be fulfilled on {plural} "{name}"')
