"""The API server's own record of every write, and of every request by a ServiceAccount.

    audit.creates("pods", tenant.namespace)       # those that succeeded
    mark = audit.mark()
    audit.writes(user=install.user, since=mark)   # refused ones too
    audit.requests(user=install.user, verb="list", resource="secrets")

An Audit sees only what happened after it was made.
"""

import json
from dataclasses import dataclass
from datetime import datetime

from tests.lab.layout import lab_file

_WRITES = ("create", "update", "patch", "delete", "deletecollection")


@dataclass(frozen=True)
class Entry:
    verb: str
    resource: str  # with its subresource, as in challenges/status
    namespace: str | None
    name: str | None
    user: str
    agent: str
    code: int
    time: float
    uri: str

    @property
    def ok(self):
        return self.code < 400


def _parse(line):
    event = json.loads(line)
    target = event.get("objectRef", {})
    # A watch is logged when it starts and again when it ends.
    if event["verb"] == "watch" and event["stage"] != "ResponseStarted":
        return None
    return Entry(
        verb=event["verb"],
        resource="/".join(filter(None, [target.get("resource"), target.get("subresource")])),
        namespace=target.get("namespace"),
        name=target.get("name"),
        user=event["user"].get("username", ""),
        agent=event.get("userAgent", ""),
        code=event.get("responseStatus", {}).get("code", 0),
        time=datetime.fromisoformat(event["stageTimestamp"]).timestamp(),
        uri=event["requestURI"],
    )


class Audit:
    def __init__(self):
        self._path = lab_file("log/audit.jsonl")
        self._offset = self._path.stat().st_size
        self._entries = []

    def mark(self):
        """A position in the log, for `since`."""
        with self._path.open("rb") as log:
            log.seek(self._offset)
            for line in log:
                if not line.endswith(b"\n"):
                    break
                self._offset += len(line)
                if line.startswith(b'{"kind":"Event"') and (entry := _parse(line)):
                    self._entries.append(entry)
        return len(self._entries)

    def requests(self, resource=None, namespace=None, *, since=0, **fields):
        """Entries, oldest first, whose fields (user, verb, name, code, ok) have these values."""
        self.mark()
        fields |= {"resource": resource, "namespace": namespace}
        wanted = [(name, value) for name, value in fields.items() if value is not None]
        return [
            entry
            for entry in self._entries[since:]
            if all(getattr(entry, name) == value for name, value in wanted)
        ]

    def writes(self, resource=None, namespace=None, **filters):
        return [e for e in self.requests(resource, namespace, **filters) if e.verb in _WRITES]

    def creates(self, resource=None, namespace=None, **filters):
        return self.requests(resource, namespace, verb="create", ok=True, **filters)
