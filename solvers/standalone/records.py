"""TXT values that clients asked for. Each is stored before it is written, and removed at last."""

import asyncio
import math
import sqlite3
from collections.abc import Coroutine
from contextlib import suppress
from dataclasses import dataclass, field

import msgspec
import structlog

from solvers.clock import Clock
from solvers.dns01 import Entry, Publication
from solvers.model.reasons import Fault, Reason
from solvers.standalone.audit import audit
from solvers.standalone.credentials import ApiClient
from solvers.standalone.errors import Refused
from solvers.standalone.no_zones import report_stranded
from solvers.standalone.server_config import ServerConfig
from solvers.standalone.zone_routing import ProviderZone, ZoneRouter

MAX_VALUES_PER_NAME = 32

# lego gives a request 30 s.
_WRITE_SECONDS = 25.0
_LATE_WRITE_SECONDS = 300.0
_GIVE_UP_SECONDS = 86_400.0
_WORTH_WAITING_FOR = {
    Reason.CHANGE_REVERTED,
    Reason.DNS_LOOKUP_FAILED,
    Reason.PROVIDER_FAILED,
    Reason.PROVIDER_THROTTLED,
    Reason.PROVIDER_TIMEOUT,
    Reason.RECORD_NOT_VISIBLE,
}
_TIMEOUTS = {Reason.PROVIDER_TIMEOUT, Reason.RECORD_NOT_VISIBLE}

log = structlog.get_logger()


@dataclass(eq=False, slots=True)
class _Record:
    key: tuple[str, str]
    """The name and the value, as the client asked."""
    zone: ProviderZone
    publication: Publication
    client: str
    expires: float
    presented: bool = False
    watched: bool = False
    leaving: bool = False
    next_removal: float = 0.0
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)


class RecordKeeper:
    def __init__(
        self, db: sqlite3.Connection, zones: ZoneRouter, clock: Clock, config: ServerConfig
    ) -> None:
        self._db = db
        self._zones = zones
        self._clock = clock
        self._config = config
        self._records: dict[tuple[str, str], _Record] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        report_stranded(db, zones.by_name)
        for name, value, zone_name, entry, client, expires in db.execute("SELECT * FROM records"):
            if zone := zones.by_name.get(zone_name):
                publication = zones.resume(zone, msgspec.json.decode(entry, type=Entry))
                self._records[name, value] = _Record(
                    (name, value), zone, publication, client, expires
                )
                # The CA may have been sent to it before the restart.
                publication.sent_to_ca()

    def count(self) -> int:
        return len(self._records)

    async def present(
        self, client: ApiClient, name: str, value: str, peer: str, wait: bool
    ) -> None:
        """Return once the provider has the value or, with `wait`, once the CA can see it."""
        client.require_record(name)
        seconds = self._config.wait_timeout if wait else _WRITE_SECONDS
        deadline = self._clock.monotonic() + seconds
        try:
            record = await self._record_for(client, name, value)
        except Fault as blocked:
            raise _refusal(blocked) from None
        try:
            await self._publish(record, client, deadline, verify=False)
            if not record.presented:
                record.presented = True
                audit("dns01.present", client=client.name, peer=peer, **_facts(record))
                if warning := record.publication.warning:
                    log.warning(str(warning))
            if wait:
                self._watch_others(record, client, deadline)
                await self._publish(record, client, deadline, verify=True)
        except Fault as blocked:
            raise _refusal(blocked) from None
        finally:
            if record.publication.entry is None and not record.lock.locked():
                self._forget(record)

    async def clean_up(self, client: ApiClient, name: str, value: str, peer: str) -> None:
        """Only a value that was presented here is ever removed."""
        client.require_record(name)
        if record := self._records.get((name, value)):
            self._expire_at(record, min(record.expires, self._clock.now()))
            try:
                await self._remove(record, "dns01.cleanup", client=client.name, peer=peer)
            except Fault as blocked:
                raise _refusal(blocked, " The server keeps trying to remove the record.") from None

    def remove_due(self) -> None:
        now = self._clock.now()
        for record in self._records.values():
            if max(record.expires, record.next_removal) <= now:
                record.next_removal = math.inf
                self._spawn(self._remove_expired(record))

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    async def _record_for(self, client: ApiClient, name: str, value: str) -> _Record:
        key = name, value
        record = self._records.get(key)
        if record and (record.leaving or record.expires <= self._clock.now()):
            await self._remove(record, "dns01.expire", client=record.client)
            self._forget(record)
        if key not in self._records:
            self._require_room(client, name)
            zone, publication = await self._zones.open(name, value)
            try:
                # Other requests have run meanwhile.
                if key not in self._records:
                    self._require_room(client, name)
                    self._records[key] = _Record(key, zone, publication, client.name, math.inf)
            finally:
                if key not in self._records or self._records[key].publication is not publication:
                    publication.close()
        record = self._records[key]
        if not record.leaving:
            self._expire_at(record, self._clock.now() + self._config.lifetime)
        return record

    def _require_room(self, client: ApiClient, name: str) -> None:
        records = self._records.values()
        own = sum(record.client == client.name for record in records)
        client.require_room("records", own, len(records), self._config.max_records)
        if sum(record.key[0] == name for record in records) >= MAX_VALUES_PER_NAME:
            # CAs refuse a large answer, so one more could fail every challenge at the name.
            cause = f"{name} holds its limit of {MAX_VALUES_PER_NAME} values. Clean some up."
            raise Refused(507, "StoreFull", cause)

    async def _publish(
        self, record: _Record, client: ApiClient | None, deadline: float, verify: bool
    ) -> None:
        async def save(entry: Entry) -> None:
            # Whoever controls a name can point its CNAME at someone else's challenge.
            if client:
                client.require_record(entry.name)
            elif not record.publication.entry or entry.name != record.publication.entry.name:
                raise Refused(409, "Withdrawn", "The CNAME has changed.")
            stored = msgspec.json.encode(entry).decode()
            self._db.execute(
                "REPLACE INTO records VALUES (?, ?, ?, ?, ?, ?)",
                (*record.key, record.zone.name, stored, record.client, record.expires),
            )

        blocker = Fault(Reason.PROVIDER_TIMEOUT, "DNS or its provider did not answer in time.")
        while (left := deadline - self._clock.monotonic()) > 0:
            try:
                async with asyncio.timeout(left), record.lock:
                    if record.leaving:
                        cause = "The value was cleaned up or expired while this request waited."
                        raise Refused(409, "Withdrawn", cause)
                    await record.publication.publish(record.zone.account, save)
                    if verify:
                        await record.publication.verify()
                    return
            except TimeoutError:
                break
            except Fault as blocked:
                blocker = blocked
            pause = blocker.retry_after or 1.0
            is_hopeless = blocker.reason.is_fault and blocker.reason not in _WORTH_WAITING_FOR
            if is_hopeless or self._clock.monotonic() + pause >= deadline:
                break
            await self._clock.sleep(pause)
        raise blocker

    def _watch_others(self, record: _Record, client: ApiClient, deadline: float) -> None:
        """A hook waits for an order's values one by one. Checking all now overlaps the waits."""

        async def watch(other: _Record) -> None:
            with suppress(Fault, Refused, sqlite3.Error):
                await self._publish(other, None, deadline, verify=True)

        record.watched = True
        for other in self._records.values():
            same_name = other.key[0] == record.key[0] and other.publication.touched
            if not other.watched and (
                same_name or (other.presented and other.client == client.name)
            ):
                other.watched = True
                self._spawn(watch(other))

    async def _remove(self, record: _Record, action: str, **who: str) -> None:
        record.leaving = True
        try:
            async with asyncio.timeout(_WRITE_SECONDS), record.lock:
                if self._records.get(record.key) is not record:
                    return
                publication = record.publication
                if record.presented:
                    publication.sent_to_ca()
                await publication.withdraw(record.zone.account)
                if publication.entry:
                    audit(action, **who, **_facts(record))
                if publication.entry and publication.may_land_late:
                    # A write that timed out cannot be called back, so clean once more later.
                    record.publication = self._zones.resume(record.zone, publication.entry)
                    record.next_removal = self._clock.now() + _LATE_WRITE_SECONDS
                    record.presented = False
                else:
                    self._forget(record)
        except TimeoutError:
            raise Fault(Reason.PROVIDER_TIMEOUT, "The provider did not answer in time.") from None

    async def _remove_expired(self, record: _Record) -> None:
        pause = 1.0
        try:
            await self._remove(record, "dns01.expire", client=record.client)
        except Fault as blocked:
            pause = blocked.retry_after or pause
            facts = {"record": str(record.publication.entry), "cause": str(blocked)}
            if self._clock.now() - record.expires < _GIVE_UP_SECONDS:
                log.warning("Cannot remove a record yet", **facts)
            else:
                log.error("Giving up on a record. Remove it by hand", **facts)
                audit("dns01.abandon", client=record.client, **_facts(record))
                self._forget(record)
        finally:
            if record.next_removal == math.inf:
                record.next_removal = self._clock.now() + pause

    def _expire_at(self, record: _Record, moment: float) -> None:
        self._db.execute(
            "UPDATE records SET expires = ? WHERE name = ? AND value = ?", (moment, *record.key)
        )
        record.expires = moment

    def _forget(self, record: _Record) -> None:
        if self._records.get(record.key) is record:
            self._db.execute("DELETE FROM records WHERE name = ? AND value = ?", record.key)
            del self._records[record.key]
            record.leaving = True
            record.publication.close()

    def _spawn(self, work: Coroutine[None, None, None]) -> None:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)


def _facts(record: _Record) -> dict[str, str]:
    entry = record.publication.entry
    name, value = record.key
    return {"name": name, "written_at": entry.name if entry else "", "value": value}


def _refusal(blocked: Fault, more: str = "") -> Refused:
    if blocked.reason is Reason.ZONE_NOT_FOUND:
        status = 422
    elif not blocked.reason.is_fault or blocked.reason in _TIMEOUTS:
        status = 504
    else:
        status = 502
    return Refused(status, blocked.reason, blocked.message + more)
