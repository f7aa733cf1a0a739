"""TXT values that clients asked for. Each is stored before it is written, and removed at last."""

import asyncio
import math
import sqlite3
from collections.abc import Coroutine
from contextlib import suppress
from dataclasses import dataclass, field

import msgspec
import structlog
from msgspec.structs import replace

from solvers.clock import Clock
from solvers.dns01 import Entry, Publisher
from solvers.model.outcomes import DONE, Done, Failing, Outcome, Waiting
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
# Credentials that are refused can be mended only by hand, and with a restart or a reload.
_REFUSED_REMOVAL_PATIENCE = 86_400.0
_WORTH_WAITING_FOR = {
    Reason.CHANGE_REVERTED,
    Reason.DNS_LOOKUP_FAILED,
    Reason.PROVIDER_FAILED,
    Reason.PROVIDER_THROTTLED,
    Reason.PROVIDER_TIMEOUT,
    Reason.RECORD_NOT_VISIBLE,
}
_TIMEOUTS = {Reason.PROVIDER_TIMEOUT, Reason.RECORD_NOT_VISIBLE}
_NO_ANSWER = Failing(Reason.PROVIDER_TIMEOUT, "DNS or its provider did not answer in time.")

log = structlog.get_logger()


@dataclass(eq=False, slots=True)
class _Record:
    key: tuple[str, str]
    """The name and the value, as the client asked."""
    zone: ProviderZone
    publisher: Publisher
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
        for row in self._load():
            self._take_up(*row)

    def count(self) -> int:
        return len(self._records)

    async def present(
        self, client: ApiClient, name: str, value: str, peer: str, wait: bool
    ) -> None:
        """Return once the provider has the value or, with `wait`, once the CA can see it."""
        client.require_record(name)
        seconds = self._config.wait_timeout if wait else _WRITE_SECONDS
        deadline = self._clock.monotonic() + seconds
        record = await self._record_for(client, name, value)
        try:
            await self._publish(record, client, deadline, confirm=False)
            if not record.presented:
                record.presented = True
                audit("dns01.present", client=client.name, peer=peer, **_facts(record))
                if warning := record.publisher.memory.warning:
                    log.warning(f"{warning.reason}: {warning.message}")
            if wait:
                self._watch_others(record, client, deadline)
                await self._publish(record, client, deadline, confirm=True)
        finally:
            if record.publisher.memory.entry is None and not record.lock.locked():
                self._forget(record)

    async def clean_up(self, client: ApiClient, name: str, value: str, peer: str) -> None:
        """Only a value that was presented here is ever removed."""
        client.require_record(name)
        if record := self._records.get((name, value)):
            self._expire_at(record, min(record.expires, self._clock.now()))
            outcome = await self._remove(record, "dns01.cleanup", client=client.name, peer=peer)
            if isinstance(outcome, Failing):
                raise _refusal(outcome, " The server keeps trying to remove the record.")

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

    def _take_up(
        self, name: str, value: str, zone_name: str, stored: str, client: str, expires: float
    ) -> None:
        try:
            (entry := msgspec.json.decode(stored, type=Entry)).validate()
        except (msgspec.DecodeError, ValueError) as error:
            facts = {"name": name, "value": value, "cause": str(error)}
            log.error("A stored record is damaged. Remove it from DNS by hand", **facts)
            return
        if zone := self._zones.by_name.get(zone_name):
            publisher = self._zones.resume(zone, entry)
            # The CA may have been sent to it before the restart.
            publisher.sent_to_ca()
            self._records[name, value] = _Record((name, value), zone, publisher, client, expires)

    async def _record_for(self, client: ApiClient, name: str, value: str) -> _Record:
        key, late_until = (name, value), None
        record = self._records.get(key)
        if record and (record.leaving or record.expires <= self._clock.now()):
            outcome = await self._remove(record, "dns01.expire", client=record.client)
            if not isinstance(outcome, Done):
                raise _refusal(outcome)
            late_until = record.publisher.memory.late_until
            self._forget(record)
        if key not in self._records:
            self._require_room(client, name)
            try:
                zone, publisher = await self._zones.open(name, value)
            except Fault as fault:
                raise _refusal(Failing.of(fault)) from None
            try:
                # Other requests have run meanwhile.
                if key not in self._records:
                    self._require_room(client, name)
                    publisher.remember(replace(publisher.memory, late_until=late_until))
                    self._records[key] = _Record(key, zone, publisher, client.name, math.inf)
            finally:
                if key not in self._records or self._records[key].publisher is not publisher:
                    publisher.close()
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
        self, record: _Record, client: ApiClient | None, deadline: float, confirm: bool
    ) -> None:
        publisher = record.publisher

        async def save(entry: Entry) -> None:
            # Whoever controls a name can point its CNAME at someone else's challenge.
            if client:
                client.require_record(entry.name)
            elif not publisher.memory.entry or entry.name != publisher.memory.entry.name:
                raise Refused(409, "Withdrawn", "The CNAME has changed.")
            self._save(record, entry)

        blocker: Waiting | Failing = _NO_ANSWER
        while (left := deadline - self._clock.monotonic()) > 0:
            try:
                async with asyncio.timeout(left), record.lock:
                    if record.leaving:
                        cause = "The value was cleaned up or expired while this request waited."
                        raise Refused(409, "Withdrawn", cause)
                    outcome = await publisher.publish(save)
                    if confirm and isinstance(outcome, Done):
                        outcome = await publisher.confirm()
            except TimeoutError:
                break
            if isinstance(outcome, Done):
                return
            blocker, pause = outcome, outcome.retry_after or 1.0
            is_hopeless = isinstance(blocker, Failing) and blocker.reason not in _WORTH_WAITING_FOR
            if is_hopeless or self._clock.monotonic() + pause >= deadline:
                break
            await self._clock.sleep(pause)
        raise _refusal(blocker)

    def _watch_others(self, record: _Record, client: ApiClient, deadline: float) -> None:
        """A hook waits for an order's values one by one. Checking all now overlaps the waits."""

        async def watch(other: _Record) -> None:
            with suppress(Refused, sqlite3.Error):
                await self._publish(other, None, deadline, confirm=True)

        record.watched = True
        for other in self._records.values():
            same_name = other.key[0] == record.key[0] and other.publisher.memory.touched
            if not other.watched and (
                same_name or (other.presented and other.client == client.name)
            ):
                other.watched = True
                self._spawn(watch(other))

    async def _remove(self, record: _Record, action: str, **who: str) -> Outcome:
        record.leaving, publisher = True, record.publisher
        try:
            async with asyncio.timeout(_WRITE_SECONDS), record.lock:
                if self._records.get(record.key) is not record:
                    return DONE
                if record.presented:
                    publisher.sent_to_ca()
                outcome = await publisher.withdraw(_REFUSED_REMOVAL_PATIENCE)
        except TimeoutError:
            return _NO_ANSWER
        memory = publisher.memory
        if not (isinstance(outcome, Done) and memory.removal):
            return outcome
        if failure := memory.removal.left_behind:
            cause = f"{failure.reason}: {failure.message}"
            log.error(
                "Giving up on a record. Remove it by hand", record=str(memory.entry), cause=cause
            )
        if memory.entry:
            audit("dns01.abandon" if failure else action, **who, **_facts(record))
        if memory.entry and memory.late_until is not None:
            # A write that timed out cannot be called back, so clean once more later.
            record.next_removal = self._clock.now() + memory.late_until - self._clock.monotonic()
        else:
            self._forget(record)
        return outcome

    async def _remove_expired(self, record: _Record) -> None:
        pause = 1.0
        try:
            outcome = await self._remove(record, "dns01.expire", client=record.client)
            if isinstance(outcome, Failing):
                pause, cause = outcome.retry_after or pause, f"{outcome.reason}: {outcome.message}"
                entry = str(record.publisher.memory.entry)
                log.warning("Cannot remove a record yet", record=entry, cause=cause)
        finally:
            if record.next_removal == math.inf:
                record.next_removal = self._clock.now() + pause

    def _forget(self, record: _Record) -> None:
        if self._records.get(record.key) is record:
            self._delete(record)
            del self._records[record.key]
            record.leaving = True
            record.publisher.close()

    def _load(self) -> list[tuple[str, str, str, str, str, float]]:
        return self._db.execute("SELECT * FROM records").fetchall()

    def _save(self, record: _Record, entry: Entry) -> None:
        stored = msgspec.json.encode(entry).decode()
        self._db.execute(
            "REPLACE INTO records VALUES (?, ?, ?, ?, ?, ?)",
            (*record.key, record.zone.name, stored, record.client, record.expires),
        )

    def _expire_at(self, record: _Record, moment: float) -> None:
        self._db.execute(
            "UPDATE records SET expires = ? WHERE name = ? AND value = ?", (moment, *record.key)
        )
        record.expires = moment

    def _delete(self, record: _Record) -> None:
        self._db.execute("DELETE FROM records WHERE name = ? AND value = ?", record.key)

    def _spawn(self, work: Coroutine[None, None, None]) -> None:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)


def _facts(record: _Record) -> dict[str, str]:
    entry = record.publisher.memory.entry
    name, value = record.key
    return {"name": name, "written_at": entry.name if entry else "", "value": value}


def _refusal(blocked: Waiting | Failing, more: str = "") -> Refused:
    if blocked.reason is Reason.ZONE_NOT_FOUND:
        status = 422
    elif isinstance(blocked, Waiting) or blocked.reason in _TIMEOUTS:
        status = 504
    else:
        status = 502
    return Refused(status, blocked.reason, blocked.message + more)
