"""TXT values that clients asked for. Each is stored before it is written, and removed at last."""

import asyncio
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field

import msgspec
import structlog
from msgspec.structs import replace

from solvers.clock import Clock
from solvers.dns01 import Entry, Publisher
from solvers.model import limits
from solvers.model.outcomes import DONE, Done, Failing, Outcome, Waiting
from solvers.model.reasons import Fault, Reason
from solvers.standalone.audit import audit
from solvers.standalone.chores import Background
from solvers.standalone.errors import Refused
from solvers.standalone.permissions import ApiClient
from solvers.standalone.record_journal import Key, RecordJournal, new_id, withdrawn
from solvers.standalone.server_config import ServerConfig
from solvers.standalone.store import RecordRow, Store, StoreFailed
from solvers.standalone.zone_routing import ZoneRouter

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
    key: Key
    publisher: Publisher
    row: RecordRow
    """As last seen. It has no `life` until it is stored."""
    presented: bool = False
    """Whether this server has acknowledged it."""
    from_elsewhere: bool = False
    watched: bool = False
    leaving: bool = False
    has_open_write: bool = False
    writer: str = field(default_factory=new_id)
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)


class RecordKeeper:
    def __init__(self, store: Store, zones: ZoneRouter, clock: Clock, config: ServerConfig) -> None:
        self._journal = RecordJournal(store, clock, config.max_records)
        self._is_shared = store.is_shared
        self._zones = zones
        self._clock = clock
        self._config = config
        self._records: dict[Key, _Record] = {}
        self._damaged: set[str] = set()
        self._background = Background()

    def resume(self, rows: Iterable[RecordRow]) -> None:
        for row in rows:
            if record := self._take_up(row):
                # The CA may have been sent to it before the restart.
                record.publisher.sent_to_ca()
                record.from_elsewhere = False

    def count(self) -> int:
        return len(self._records)

    async def present(
        self, client: ApiClient, name: str, value: str, peer: str, wait: bool
    ) -> None:
        """Return once the provider has the value or, with `wait`, once the CA can see it."""
        client.require_record(name)
        seconds = self._config.wait_timeout if wait else limits.SERVE_WRITE_SECONDS
        deadline = self._clock.monotonic() + seconds
        record = await self._record_for(client, (name, value), deadline)
        try:
            await self._publish(record, client, deadline, confirm=False, afresh=not wait)
            if not record.presented:
                record.presented = True
                audit("dns01.present", client=client.name, peer=peer, **_facts(record))
                if warning := record.publisher.memory.warning:
                    log.warning(f"{warning.reason}: {warning.message}")
            if wait:
                self._watch_others(record, client, deadline)
                await self._publish(record, client, deadline, confirm=True)
        finally:
            if not record.row.life and not record.lock.locked():
                self._forget(record)

    async def clean_up(self, client: ApiClient, name: str, value: str, peer: str) -> None:
        """Only a value that was presented here is ever removed."""
        client.require_record(name)
        if (row := await self._journal.claim((name, value))) and (record := self._take_up(row)):
            outcome = await self._remove(record, "dns01.cleanup", client=client.name, peer=peer)
            if isinstance(outcome, Failing):
                raise _refusal(outcome, " The server keeps trying to remove the record.")

    async def remove_due(self) -> None:
        """Also learn what other servers have stored and removed."""

        def can_remove(row: RecordRow) -> bool:
            record = self._records.get(row.key)
            is_under_way = record and record.leaving and record.lock.locked()
            is_usable = row.zone in self._zones.by_name and row.entry not in self._damaged
            return is_usable and not is_under_way

        if not self._records and await self._journal.is_empty():
            return
        rows, claimed = await self._journal.claim_due(can_remove)
        gone = [self._records[key] for key in self._records.keys() - {row.key for row in rows}]
        for record in gone:
            self._note_gone(record.key)
        for row in rows:
            self._take_up(row)
        for record in filter(None, map(self._records.get, claimed)):
            self._background.start(self._remove_expired(record))
        for record in gone:
            # Its write has waited for its turn for longer than the other servers were told.
            if record.has_open_write and record.publisher.memory.call:
                await self._end_write(record)

    async def close(self) -> None:
        await self._background.stop()

    def _take_up(self, row: RecordRow) -> _Record | None:
        """What is remembered of the value, unless the row shows that it no longer holds."""
        if record := self._records.get(row.key):
            if (record.row.life, record.row.entry) == (row.life, row.entry):
                record.row = row
                return record
            if not (record.row.life or self._journal.is_leaving(row)):
                return record
            self._forget(record)
        if not (zone := self._zones.by_name.get(row.zone)) or row.entry in self._damaged:
            return None
        try:
            (entry := msgspec.json.decode(row.entry, type=Entry)).validate()
        except (msgspec.DecodeError, ValueError) as error:
            self._damaged.add(row.entry)
            facts = {"name": row.name, "value": row.value, "cause": str(error)}
            log.error("A stored record is damaged. Remove it from DNS by hand", **facts)
            return None
        record = _Record(row.key, self._zones.resume(zone, entry), row, from_elsewhere=True)
        return self._records.setdefault(row.key, record)

    async def _record_for(self, client: ApiClient, key: Key, deadline: float) -> _Record:
        expires = self._clock.now() + self._config.lifetime
        while (row := await self._journal.renew(key, expires)) and (record := self._take_up(row)):
            if not self._journal.is_leaving(row):
                return record
            if self._clock.monotonic() >= deadline:
                raise _refusal(_NO_ANSWER)
            if self._journal.is_claimed_elsewhere(row):
                await self._clock.sleep(limits.REMOVAL_CLAIM_POLL)
                continue
            heir = row._replace(client=client.name, expires=expires)
            outcome = await self._remove(record, "dns01.expire", heir, client=row.client)
            if not isinstance(outcome, Done):
                raise _refusal(outcome)
        self._note_gone(key)
        try:
            zone, publisher = await self._zones.open(*key)
        except Fault as fault:
            raise _refusal(Failing.of(fault)) from None
        new = _Record(key, publisher, RecordRow(*key, zone.name, "", client.name, expires))
        # Other requests have run meanwhile.
        if (record := self._records.setdefault(key, new)) is not new:
            publisher.close()
        if row:
            # It is damaged or its zone has gone, and the log has said so.
            await self._journal.drop(row)
        return record

    async def _publish(
        self,
        record: _Record,
        client: ApiClient | None,
        deadline: float,
        *,
        confirm: bool,
        afresh: bool = False,
    ) -> None:
        """`afresh` is for a reply that no look at DNS backs: an earlier write may be undone."""
        publisher = record.publisher
        blocker: Waiting | Failing = _NO_ANSWER
        while (left := deadline - self._clock.monotonic()) > 0:
            try:
                async with asyncio.timeout(left), record.lock:
                    if record.leaving:
                        raise withdrawn()
                    if afresh and (memory := publisher.memory).written:
                        spread = replace(memory.spread, pause=None)
                        publisher.remember(replace(memory, written=False, spread=spread))
                    afresh = False
                    outcome = await self._write(record, client)
                    if confirm and isinstance(outcome, Done):
                        outcome = await publisher.confirm()
            except TimeoutError:
                break
            if isinstance(outcome, Done):
                return
            blocker, pause = outcome, outcome.retry_after or limits.USUAL_TXT_RETRY
            is_hopeless = isinstance(blocker, Failing) and blocker.reason not in _WORTH_WAITING_FOR
            if is_hopeless or self._clock.monotonic() + pause >= deadline:
                break
            await self._clock.sleep(pause)
        raise _refusal(blocker)

    async def _write(self, record: _Record, client: ApiClient | None) -> Outcome:
        publisher = record.publisher

        async def save(entry: Entry) -> None:
            # Whoever controls a name can point its CNAME at someone else's challenge.
            if client:
                client.require_record(entry.name)
            elif not publisher.memory.entry or entry.name != publisher.memory.entry.name:
                raise Refused(409, "Withdrawn", "The CNAME has changed.")
            row = record.row._replace(entry=msgspec.json.encode(entry).decode())
            record.row = await self._journal.begin_write(
                row, client, record.writer, limits.SERVE_WRITE_LANDS_WITHIN
            )
            record.has_open_write = True

        was_written = publisher.memory.written
        if not was_written and (entry := publisher.memory.entry):
            await save(entry)
        outcome = await publisher.publish(save)
        if record.has_open_write and not was_written and not await self._end_write(record):
            raise withdrawn()
        return outcome

    async def _end_write(self, record: _Record) -> bool:
        """Tell the other servers, and this one's successor, whether a write may still land."""
        memory = record.publisher.memory
        lands_in = memory.late_until and memory.late_until - self._clock.monotonic()
        if memory.call:
            lands_in = limits.SERVE_WRITE_LANDS_WITHIN
        is_wanted = await self._journal.end_write(record.row, record.writer, lands_in)
        record.has_open_write = lands_in is not None
        return is_wanted

    def _watch_others(self, record: _Record, client: ApiClient, deadline: float) -> None:
        """A hook waits for an order's values one by one. Checking all now overlaps the waits."""

        async def watch(other: _Record) -> None:
            with suppress(Refused, StoreFailed):
                await self._publish(other, None, deadline, confirm=True)

        record.watched = True
        for other in self._records.values():
            same_name = other.key[0] == record.key[0] and other.publisher.memory.touched
            is_written = other.presented or other.from_elsewhere
            if not other.watched and (
                same_name or (is_written and other.row.client == client.name)
            ):
                other.watched = True
                self._background.start(watch(other))

    async def _remove(
        self, record: _Record, action: str, heir: RecordRow | None = None, **who: str
    ) -> Outcome:
        """The row must have been claimed."""
        record.leaving, publisher = True, record.publisher
        outcome: Outcome = _NO_ANSWER
        with suppress(TimeoutError):
            async with asyncio.timeout(limits.SERVE_WRITE_SECONDS), record.lock:
                if self._records.get(record.key) is not record:
                    return DONE
                if record.presented or record.from_elsewhere:
                    publisher.sent_to_ca()
                if self._is_shared and not publisher.memory.removal:
                    # Another server may have written what this one could not.
                    publisher.remember(replace(publisher.memory, touched=True))
                outcome = await publisher.withdraw(limits.SERVE_REMOVAL_PATIENCE)
        memory = publisher.memory
        if not (isinstance(outcome, Done) and memory.removal):
            pause = None if isinstance(outcome, Done) else outcome.retry_after
            await self._journal.release(record.row, pause or limits.USUAL_TXT_RETRY)
            return outcome
        if failure := memory.removal.left_behind:
            cause = f"{failure.reason}: {failure.message}"
            log.error(
                "Giving up on a record. Remove it by hand", record=str(memory.entry), cause=cause
            )
        audit("dns01.abandon" if failure else action, **who, **_facts(record))
        self._forget(record)
        if record.has_open_write:
            await self._end_write(record)
        took = self._clock.monotonic() - memory.removal.since
        if await self._journal.finish(record.row, took, heir):
            # It may have been taken up again while its row was being deleted.
            self._note_gone(record.key)
        return outcome

    async def _remove_expired(self, record: _Record) -> None:
        # Without the store, the claim runs out and the removal is tried again.
        with suppress(StoreFailed):
            outcome = await self._remove(record, "dns01.expire", client=record.row.client)
            if isinstance(outcome, Failing):
                entry, cause = record.publisher.memory.entry, f"{outcome.reason}: {outcome.message}"
                log.warning("Cannot remove a record yet", record=str(entry), cause=cause)

    def _note_gone(self, key: Key) -> None:
        """The store has no row for it any more."""
        if (record := self._records.get(key)) and record.row.life:
            # The CA's resolver may still hold it.
            record.publisher.sent_to_ca()
            self._forget(record)

    def _forget(self, record: _Record) -> None:
        if self._records.get(record.key) is record:
            del self._records[record.key]
            record.leaving = True
            record.publisher.close()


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
