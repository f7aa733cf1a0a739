"""The kit passes a sound provider, and fails each kind of broken one at the right test."""

import logging
import socket
import threading
import time
from collections import defaultdict
from dataclasses import replace

import pytest

from providers import Capabilities, Config, Provider, Secret
from providers.testing import Conformance

RECORDS = defaultdict(list)
TTLS = {}
LOCK = threading.RLock()


TOKEN = "a-long-token"


class Login(Config):
    token: Secret


class Sound(Provider[Login]):
    capabilities = Capabilities(batch_size=10)

    def add(self, zone, records):
        with LOCK:
            for one in records:
                if one.value not in RECORDS[one.name]:
                    RECORDS[one.name].append(one.value)

    def remove(self, zone, records):
        with LOCK:
            for one in records:
                RECORDS[one.name] = [value for value in RECORDS[one.name] if value != one.value]


class Duplicates(Sound):
    def add(self, zone, records):
        for one in records:
            RECORDS[one.name].append(one.value)


class Replaces(Sound):
    def add(self, zone, records):
        for one in records:
            RECORDS[one.name] = [one.value]


class DeletesTheSet(Sound):
    def remove(self, zone, records):
        for one in records:
            RECORDS[one.name] = []


class KeepsOnlyDigests(Sound):
    def add(self, zone, records):
        super().add(zone, records)
        for one in records:
            RECORDS[one.name] = [value for value in RECORDS[one.name] if len(value) == 43]


class ResetsTheTtl(Sound):
    def add(self, zone, records):
        super().add(zone, records)
        TTLS.update({one.name: one.ttl for one in records})


class LosesUpdates(Sound):
    def add(self, zone, records):
        for one in records:
            read = set(RECORDS[one.name])
            time.sleep(0.2)
            RECORDS[one.name] = list(read | {one.value})


class ChokesOnAbsent(Sound):
    def remove(self, zone, records):
        for one in records:
            RECORDS[one.name].remove(one.value)


class StopsAtAbsent(Sound):
    def remove(self, zone, records):
        if all(one.value in RECORDS[one.name] for one in records):
            super().remove(zone, records)


class Remembers(Sound):
    added = ()

    def add(self, zone, records):
        super().add(zone, records)
        self.added += records

    def remove(self, zone, records):
        super().remove(zone, [one for one in records if one in self.added])


class NeverRemoves(Sound):
    def remove(self, zone, records):
        pass


class TakesOnlyTheFirst(Sound):
    def add(self, zone, records):
        super().add(zone, records[:1])


class LowerCases(Sound):
    def add(self, zone, records):
        for one in records:
            RECORDS[one.name].append(one.value.lower())


class ReplacesOnRepeat(Sound):
    def add(self, zone, records):
        for one in records:
            held = RECORDS[one.name]
            RECORDS[one.name] = [one.value] if one.value in held else [*held, one.value]


class RemovesByValue(Sound):
    def remove(self, zone, records):
        super().remove(zone, [replace(one, name=name) for one in records for name in list(RECORDS)])


class ReplacesTheZone(Sound):
    def add(self, zone, records):
        for name in {*RECORDS} - {one.name for one in records}:
            del RECORDS[name]
        super().add(zone, records)


class IgnoresTheCname(Sound):
    def add(self, zone, records):
        super().add(zone, [replace(one, name=f"_acme-challenge.{one.domain}") for one in records])


class DropsALongBatchsEnd(Sound):
    def add(self, zone, records):
        super().add(zone, records[:9])


class ReadsOnePage(Sound):
    def remove(self, zone, records):
        listed = sorted(name for name, values in RECORDS.items() if values)[:100]
        super().remove(zone, [one for one in records if one.name in listed])


class SleepsInAsync(Sound):
    async def add(self, zone, records):
        time.sleep(0)
        super().add(zone, records)


class ConnectsInAsync(Sound):
    async def remove(self, zone, records):
        with socket.create_server(("127.0.0.1", 0)) as server, socket.socket() as client:
            client.connect(server.getsockname())
        super().remove(zone, records)


class LogsItsToken(Sound):
    def add(self, zone, records):
        logging.getLogger("plugin").debug("Sending %s", self.config.token.reveal())
        super().add(zone, records)


class RaisesItsToken(Sound):
    def add(self, zone, records):
        if (token := self.config.token.reveal()) != TOKEN:
            raise OSError(f"401 for /records?token={token}")
        super().add(zone, records)


class InMemory(Conformance):
    def config(self):
        return Login(Secret(TOKEN))

    def read(self, name):
        return RECORDS[name]

    def seed(self, name, values, ttl):
        RECORDS[name], TTLS[name] = list(values), ttl

    def read_ttl(self, name):
        return TTLS.get(name)


class TestSoundProvider(InMemory):
    provider = Sound


@pytest.mark.parametrize(
    ("provider", "test", "complaint"),
    [
        (LowerCases, "an_added_value_is_published", "exactly as given"),
        (NeverRemoves, "a_removed_value_is_gone", "must delete"),
        (Duplicates, "adding_twice_leaves_one_value", "must change nothing"),
        (Replaces, "a_name_holds_several_values", "add must keep"),
        (DeletesTheSet, "a_name_holds_several_values", "remove must keep"),
        (TakesOnlyTheFirst, "a_batch_may_span_names_and_repeat_one", "every record"),
        (KeepsOnlyDigests, "foreign_values_are_kept", "other people's values"),
        (ResetsTheTtl, "foreign_values_are_kept", "TTL"),
        (ChokesOnAbsent, "removing_what_is_absent_is_no_error", "failed in remove"),
        (StopsAtAbsent, "removing_what_is_absent_is_no_error", "rest of a batch"),
        (Remembers, "a_new_process_can_remove_a_value", "remembered"),
        (LosesUpdates, "concurrent_writers_lose_nothing", "concurrent adds"),
        (ReplacesOnRepeat, "adding_again_keeps_the_names_other_values", "repeated add"),
        (RemovesByValue, "other_names_are_kept", "remove must leave other names"),
        (ReplacesTheZone, "other_names_are_kept", "add must leave other names"),
        (IgnoresTheCname, "a_value_goes_to_its_name_and_not_to_its_domain", "CNAME's target"),
        (DropsALongBatchsEnd, "a_full_batch_is_written_whole", "all of a batch"),
        (ReadsOnePage, "a_value_on_any_page_of_a_listing_is_found", "remove must find"),
        (SleepsInAsync, "async_code_does_not_block_its_loop", "sleep"),
        (ConnectsInAsync, "async_code_does_not_block_its_loop", "socket.connect"),
        (LogsItsToken, "no_secret_is_printed_logged_or_raised", "a secret must not"),
        (RaisesItsToken, "no_secret_is_printed_logged_or_raised", "a secret must not"),
    ],
)
def test_the_kit_fails_a_broken_provider(provider, test, complaint):
    kit = type("Kit", (InMemory,), {"provider": provider})()
    with kit._running(), pytest.raises(Exception, match=complaint):
        getattr(kit, f"test_{test}")()
