"""The life of a TXT value, one step at a time, with no I/O."""

import math

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from providers import Capabilities
from solvers.model.actions import Action, Announce, WriteJournal
from solvers.model.challenge import Challenge, Source, Type
from solvers.model.dns01_options import Dns01Settings
from solvers.model.issuer import Issuer
from solvers.model.journal import Choice, Dns01Entry, Entry, Journal, Phase
from solvers.model.outcomes import DONE, Failing, Instant, Waiting
from solvers.model.reasons import Fault, Reason
from solvers.model.settings import Settings
from solvers.model.txt_actions import (
    AskInSync,
    ChangeRecord,
    Connect,
    Locate,
    Look,
    Placement,
    ReadValues,
    Receipt,
    SaveEntry,
    Survey,
)
from solvers.model.txt_memory import (
    Access,
    Around,
    Call,
    Dns01Memory,
    Evidence,
    Occupancy,
    Pause,
    Removal,
    Retry,
    Shown,
    Spread,
    Visit,
    Wanted,
)
from solvers.rules import dns01, propagation, record

NOW, NAME, DAY = 1_000_000.0, "_acme-challenge.a.test", 86_400
CHOICE = Choice("rfc2136", {"nameserver": "old"}, "red", True)
WANTED = Wanted(NAME, "v", Dns01Settings(), CHOICE.realm, "first", CHOICE)
ENTRY = Entry(NAME, NAME, "a.test", "v", 60)
ACCESS = Access(b"key", Capabilities())
ADD, REMOVE = ChangeRecord("add", ENTRY), ChangeRecord("remove", ENTRY)
LOOK, READ = Look(ENTRY, WANTED.settings), ReadValues(NAME, WANTED.settings)
DOWN = Fault(Reason.PROVIDER_FAILED, "HTTP 502")

JOURNALLED = Dns01Memory(WANTED, ACCESS, placed=ENTRY, entry=ENTRY)
WRITTEN = replace(
    JOURNALLED, placed=None, touched=True, written=True, evidence=Evidence.TAKEN, spread=Spread(1)
)
SEEN = replace(WRITTEN, spread=Spread(1, seen_at=NOW, last_seen_at=NOW, ttl=60), checked_at=NOW)
RECALLED = replace(record.recall(WANTED, ENTRY), access=ACCESS)
WEBHOOK = replace(RECALLED, access=replace(ACCESS, writes_once=True), placed=ENTRY)


def peer(value="v", realm=WANTED.realm, **changes):
    wanted, entry = replace(WANTED, value=value, realm=realm), replace(ENTRY, value=value)
    return replace(WRITTEN, wanted=wanted, entry=entry, **changes)


def failing(memory, reason=Reason.PROVIDER_FAILED, ago=0.0):
    return replace(memory, retry=Retry(Pause(reason, "", NOW - ago + 5), 1, NOW - ago))


def gist(step):
    return step.reason if isinstance(step, Waiting | Failing) else step


def drive(rule, memory, answer, seconds):
    """Follow a rule for that long. Gives the memory, the last outcome and each action's time."""
    now, actions = NOW, []
    while True:
        memory, step = rule(memory, now)
        if isinstance(step, Action):
            actions.append((now - NOW, step))
            memory = record.learn(memory, step, answer(step, now - NOW), Instant(now, now))
        elif step == DONE or (now := now + step.retry_after) > NOW + seconds:
            return memory, step, actions


def times_of(wanted, actions):
    return [at for at, action in actions if action == wanted]


ELSEWHERE = replace(ENTRY, name="b.test")
PUBLISHING = {
    "credentials come first": (Dns01Memory(WANTED), None, [], Connect(CHOICE)),
    "then its place is found": (Dns01Memory(WANTED, ACCESS), None, [], Locate(WANTED)),
    "it is journalled before its write": (
        replace(JOURNALLED, entry=None),
        None,
        [],
        SaveEntry(ENTRY),
    ),
    "and written after that": (JOURNALLED, ENTRY, [], ADD),
    "once written, it is left alone": (WRITTEN, ENTRY, [], DONE),
    "a lost journal is put back": (WRITTEN, None, [], SaveEntry(ENTRY)),
    "a journal alone does not make it written": (RECALLED, ENTRY, [], Locate(WANTED)),
    "a back-off runs its course": (failing(JOURNALLED), ENTRY, [], Reason.PROVIDER_FAILED),
    "but mended credentials are looked for": (
        failing(JOURNALLED, ago=2),
        ENTRY,
        [],
        Connect(CHOICE),
    ),
    "a retry that hangs still shows the last failure": (
        replace(failing(JOURNALLED, Reason.PROVIDER_TIMEOUT), call=Call("add", NOW, slow=True)),
        ENTRY,
        [],
        Reason.PROVIDER_TIMEOUT,
    ),
    "it leaves its old place before it takes a new one": (
        replace(RECALLED, placed=ELSEWHERE),
        ENTRY,
        [],
        REMOVE,
    ),
    "it waits for another's removal of the same value": (
        JOURNALLED,
        ENTRY,
        [peer(call=Call("remove", NOW))],
        Reason.PRESENTING,
    ),
    "but not for one whose owner has gone silent": (
        JOURNALLED,
        ENTRY,
        [peer(call=Call("remove", NOW - 100))],
        ADD,
    ),
    "a webhook's value in doubt is looked for first": (WEBHOOK, ENTRY, [], READ),
    "and not sent again if it shows": (
        replace(WEBHOOK, shown=Shown(frozenset("v"))),
        ENTRY,
        [],
        DONE,
    ),
    "after a restart it gets time to show": (
        replace(WEBHOOK, shown=Shown(frozenset())),
        ENTRY,
        [],
        Reason.PRESENTING,
    ),
    "after a failure it is sent again": (
        replace(WEBHOOK, shown=Shown(frozenset()), evidence=Evidence.NONE),
        ENTRY,
        [],
        ADD,
    ),
}


@pytest.mark.parametrize(("memory", "stored", "peers", "then"), PUBLISHING.values(), ids=PUBLISHING)
def test_publishing(memory, stored, peers, then):
    assert gist(record.publish(memory, stored, Around(tuple(peers)), NOW)[1]) == then


def visited(ago, ttl=60, **changes):
    return peer("w", visits=(Visit(NAME, NOW - ago - 1, NOW - ago, ttl),), **changes)


GONE = {"removal": Removal(0, done=True)}
SETTLING = replace(ACCESS, capabilities=Capabilities(settle_seconds=10))
CONFIRMING = {
    "nothing is looked for before the write": (JOURNALLED, [], Reason.PRESENTING),
    "a written value is looked for": (WRITTEN, [], LOOK),
    "but not before the provider is in sync": (
        replace(WRITTEN, spread=Spread(1, signalled=True)),
        [],
        AskInSync(),
    ),
    "a fresh look lets the CA come": (SEEN, [], DONE),
    "an old one is made again": (replace(SEEN, checked_at=NOW - 4), [], LOOK),
    "the settle time follows the look": (replace(SEEN, access=SETTLING), [], Reason.SETTLING),
    "a sibling on its way is waited for": (SEEN, [peer("w")], Reason.SETTLING),
    "one that fails is not": (SEEN, [failing(peer("w"))], DONE),
    "nor is a stranger": (SEEN, [peer("w", "stranger")], DONE),
    "a set that the CA saw earlier is waited out": (SEEN, [visited(30, **GONE)], Reason.SETTLING),
    "until its TTL has passed": (SEEN, [visited(62, **GONE)], DONE),
    "a stranger cannot lengthen that": (SEEN, [visited(62, DAY, realm="stranger")], DONE),
}


@pytest.mark.parametrize(("memory", "peers", "then"), CONFIRMING.values(), ids=CONFIRMING)
def test_confirming(memory, peers, then):
    assert gist(propagation.confirm(memory, Around(tuple(peers)), NOW)[1]) == then


def test_a_look_from_before_a_wait_does_not_count_after_it():
    brief = replace(SEEN, access=replace(ACCESS, capabilities=Capabilities(settle_seconds=1)))
    memory, wait = propagation.confirm(brief, Around(), NOW)
    assert propagation.confirm(memory, Around(), NOW + wait.retry_after)[1] == LOOK


REMOVED = replace(WRITTEN, touched=False, removal=Removal(NOW - 200, done=True))
WITHDRAWING = {
    "a written value is removed": (WRITTEN, [], REMOVE),
    "so is one that only the journal tells of": (RECALLED, [], REMOVE),
    "cert-manager's is looked for where cert-manager writes": (
        replace(RECALLED, entry=replace(ENTRY, zone="")),
        [],
        Locate(WANTED, through_wildcard=True),
    ),
    "one that was never sent needs no call": (JOURNALLED, [], DONE),
    "an add in the queue is called off": (
        replace(JOURNALLED, call=Call("add", NOW)),
        [],
        replace(ADD, called_off=True),
    ),
    "another user at the same service takes it on": (WRITTEN, [peer()], DONE),
    "but not one that fails": (WRITTEN, [failing(peer())], REMOVE),
    "nor one that has written nothing": (WRITTEN, [peer(touched=False)], REMOVE),
    "nor one that is leaving too": (WRITTEN, [peer(removal=Removal(NOW))], REMOVE),
    "a user at another service is waited for": (
        WRITTEN,
        [peer(realm="other")],
        Reason.WAITING_FOR_TURN,
    ),
    "but not for ever": (
        replace(WRITTEN, removal=Removal(NOW - 601)),
        [peer(realm="other")],
        REMOVE,
    ),
    "it is removed once more when a late write has had its time": (
        replace(REMOVED, late_until=NOW),
        [],
        REMOVE,
    ),
    "and not before": (replace(REMOVED, late_until=NOW + 1), [], DONE),
}


@pytest.mark.parametrize(("memory", "peers", "then"), WITHDRAWING.values(), ids=WITHDRAWING)
def test_withdrawing(memory, peers, then):
    assert gist(record.withdraw(memory, memory.entry, Around(tuple(peers)), NOW)[1]) == then


STILL_TRYING, LEFT_BEHIND, BELIEVED_GONE = "still trying", "left behind", "believed gone"


@pytest.mark.parametrize("awaited", [False, True])
@pytest.mark.parametrize(
    ("reason", "evidence", "dns_shows", "after_two_days"),
    [
        (Reason.PROVIDER_FAILED, Evidence.SEEN, "v", STILL_TRYING),
        (Reason.PROVIDER_TIMEOUT, Evidence.UNKNOWN, "v", STILL_TRYING),
        (Reason.PROVIDER_THROTTLED, Evidence.NONE, None, STILL_TRYING),
        (Reason.PROVIDER_UNAVAILABLE, Evidence.SEEN, "v", STILL_TRYING),
        (Reason.ACCESS_DENIED, Evidence.SEEN, "v", STILL_TRYING),
        (Reason.KUBERNETES_UNAVAILABLE, Evidence.SEEN, "v", STILL_TRYING),
        (Reason.PROVIDER_FAILED, Evidence.TAKEN, "", STILL_TRYING),
        (Reason.PROVIDER_FAILED, Evidence.NONE, "", BELIEVED_GONE),
        (Reason.PROVIDER_FAILED, Evidence.UNKNOWN, "", BELIEVED_GONE),
        (Reason.SECRET_MISSING, Evidence.UNKNOWN, "", BELIEVED_GONE),
        (Reason.SECRET_MISSING, Evidence.UNKNOWN, "v", LEFT_BEHIND),
        (Reason.CREDENTIALS_REFUSED, Evidence.TAKEN, "", LEFT_BEHIND),
        (Reason.PROVIDER_CONFIG_INVALID, Evidence.SEEN, None, LEFT_BEHIND),
    ],
)
def test_only_a_removal_that_can_never_work_is_given_up(
    reason, evidence, dns_shows, after_two_days, awaited
):
    def answer(action, at):
        shown = Shown(None if dns_shows is None else frozenset(dns_shows))
        return {Connect: ACCESS, ReadValues: shown}.get(type(action), Receipt(Fault(reason, "")))

    def rule(memory, now):
        return record.withdraw(memory, ENTRY, Around(), now, awaited=awaited)

    memory, step, actions = drive(rule, replace(WRITTEN, evidence=evidence), answer, 2 * DAY)
    ended = LEFT_BEHIND if memory.removal.left_behind else BELIEVED_GONE
    assert (ended if step == DONE else STILL_TRYING) == after_two_days
    tries = times_of(REMOVE, actions)
    assert len(tries) <= 6 + tries[-1] / 60
    if after_two_days == LEFT_BEHIND:
        assert 600 <= tries[-1] < 661


def solving(memory, now):
    memory, step = record.publish(memory, ENTRY, Around(), now)
    return propagation.confirm(memory, Around(), now) if step == DONE else (memory, step)


def provider(shows_after, *replies):
    """Each add gets the next reply, and the last one repeats."""
    replies = list(replies)

    def answer(action, at):
        if action == ADD:
            return Receipt(replies.pop(0) if replies[1:] else replies[0])
        shown = at >= shows_after
        return {
            Connect: WEBHOOK.access,
            Locate: Placement(ENTRY),
            Look: Survey(1) if shown else Survey(0, ("ns",), NAME),
            ReadValues: Shown(frozenset("v" if shown else "")),
        }[type(action)]

    return answer


@pytest.mark.parametrize(
    ("answer", "presents"),
    [(provider(8, None), 1), (provider(250, None), 1), (provider(500, None, DOWN), 2)],
    ids=["a lag", "a long lag", "a refused repeat"],
)
def test_a_webhook_gets_one_present_unless_the_value_is_long_absent(answer, presents):
    memory, step, actions = drive(solving, replace(JOURNALLED, access=WEBHOOK.access), answer, DAY)
    assert (step, len(times_of(ADD, actions)), memory.retry.count) == (DONE, presents, 0)


def test_a_present_that_failed_but_landed_is_solved_though_each_repeat_is_refused():
    fresh = replace(JOURNALLED, access=WEBHOOK.access)
    assert drive(solving, fresh, provider(8, DOWN), 60)[1] == DONE


def test_a_value_that_never_shows_is_written_ever_more_rarely():
    writes = times_of(ADD, drive(solving, JOURNALLED, provider(math.inf, None), DAY)[2])
    assert writes[-1] - writes[-2] > DAY / 8
    assert len(writes) < 17


@settings(derandomize=True, deadline=None, database=None, max_examples=300)
@given(
    st.integers(1, 3),
    st.lists(st.sampled_from(["write", "write", "lose the answer", "restart", 0, 1, 2])),
)
def test_no_write_evicts_a_live_value_and_none_waits_without_need(capacity, steps):
    access = Access(b"key", Capabilities(values_per_name=capacity))
    served, live, occupancy = [f"s{n:03}" for n in range(capacity)], {}, None
    for number, event in enumerate(steps):
        now, value = NOW + 10 * number, f"v{number:03}"
        if event == "restart":
            live, occupancy = {v: record.recall(m.wanted, m.entry) for v, m in live.items()}, None
        elif isinstance(event, str):
            placed = replace(ENTRY, value=value, slot=NAME)
            memory, stored = Dns01Memory(replace(WANTED, value=value), access, placed), None
            while not memory.touched:
                around = Around(tuple(live.values()), occupancy)
                memory, step = record.publish(memory, stored, around, now)
                if isinstance(step, SaveEntry):
                    stored = step.entry
                elif isinstance(step, ReadValues):
                    memory = record.learn(memory, step, Shown(frozenset(served)), Instant(now, now))
                elif isinstance(step, ChangeRecord):
                    served = [*served[1:], value]
                    receipt = Receipt(None if event == "write" else DOWN)
                    live[value] = memory = record.learn(memory, step, receipt, Instant(now, now))
                else:
                    assert (step.reason, served[0] in live) == (Reason.WAITING_FOR_SLOT, True)
                    break
                occupancy = memory.occupancy
        elif event < len(live):
            del live[list(live)[event]]
        assert set(live) <= set(served)


@pytest.mark.parametrize(
    ("namespace", "dns_shows", "then"),
    [
        ("red", "", Reason.WAITING_FOR_SLOT),
        ("blue", "w", Reason.WAITING_FOR_SLOT),
        ("blue", "", SaveEntry(replace(ENTRY, slot=NAME, older=("w",)))),
    ],
    ids=["its own tenant's", "a stranger's that is there", "a stranger's that is not"],
)
def test_a_slot_is_kept_for_a_strangers_value_only_if_dns_shows_it(namespace, dns_shows, then):
    placed, held = replace(ENTRY, slot=NAME), Occupancy(NAME, 5, {"w": 1})
    access = Access(b"key", Capabilities(values_per_name=2))
    wanted = replace(WANTED, value="w", choice=replace(CHOICE, namespace=namespace))
    around = Around((replace(WRITTEN, wanted=wanted, entry=replace(placed, value="w")),), held)
    memory, step = record.publish(Dns01Memory(WANTED, access, placed), None, around, NOW)
    if step == READ:
        memory = record.learn(memory, step, Shown(frozenset(dns_shows)), Instant(NOW, NOW))
        memory, step = record.publish(memory, None, around, NOW)
    assert gist(step) == gist(record.publish(memory, None, around, NOW + 1)[1]) == then


STORED = Dns01Entry(CHOICE, ENTRY)
JOURNAL = Journal(
    1, "i", Source.NATIVE, "red", "a", "first", Type.DNS01, "a.test", Phase.CLEANING, dns01=STORED
)


def successor(nameserver):
    solver = {"dns01": {"rfc2136": {"nameserver": nameserver}}}
    challenge = Challenge(
        Source.NATIVE, "red", "b", "second", 0, "k" * 20, Type.DNS01, "a.test", "t", "v", solver
    )
    return challenge, Issuer("Issuer", "i", "red", {})


def clean_up(memory, heir=None, around=Around(), drain=False):  # noqa: B008
    install = Settings("", "i", drain=drain)
    return dns01.clean_up(JOURNAL, heir, install, around, memory, Instant(NOW, NOW))


def stored_with(**changes):
    return WriteJournal(replace(JOURNAL, dns01=replace(STORED, **changes)))


def seen_by_ca(ttl):
    return replace(REMOVED, visits=(Visit(NAME, 0, NOW, ttl),))


STUCK = failing(replace(WRITTEN, removal=Removal(NOW)))
HANDED_OVER = WriteJournal(replace(JOURNAL, name="b", uid="second", phase=Phase.PRESENTING))
CLEANING = {
    "the Lease goes with the value": (REMOVED, {}, DONE),
    "it stays while the CA's resolver may hold the name": (seen_by_ca(61.5), {}, Reason.SETTLING),
    "but not under --drain": (seen_by_ca(61.5), {"drain": True}, DONE),
    "a longer TTL than ours is journalled": (seen_by_ca(300), {}, stored_with(cached_for=300)),
    "so is a write that may land late": (
        replace(REMOVED, late_until=NOW + 9),
        {},
        stored_with(in_doubt=True),
    ),
    "a removal that fails keeps it": (STUCK, {}, Reason.PROVIDER_FAILED),
    "a successor with the same solver takes it on": (
        STUCK,
        {"heir": successor("old")},
        HANDED_OVER,
    ),
}


@pytest.mark.parametrize(("memory", "given", "then"), CLEANING.values(), ids=CLEANING)
def test_cleaning_up_in_the_controller(memory, given, then):
    assert gist(clean_up(memory, **given)[1]) == then


def test_a_failing_removal_moves_aside_for_a_successor_with_another_solver():
    memory, write = clean_up(STUCK, heir := successor("new"))
    assert (write.journal, len(write.key)) == (JOURNAL, 20)
    assert write.key != heir[0].key
    assert clean_up(memory, heir)[1] == write
    assert clean_up(memory, heir, Around(moved_aside=True))[1] == DONE


def test_a_record_that_is_given_up_is_named_exactly_and_once():
    refused = failing(STUCK, Reason.CREDENTIALS_REFUSED)
    memory, report = clean_up(replace(refused, retry=replace(refused.retry, hopeless_since=0)))
    assert report == Announce(Reason.RECORD_LEFT_BEHIND, report.message, on_lease=True)
    assert f'{NAME}. TXT "v" in zone a.test' in report.message
    assert clean_up(memory)[1] == DONE


@pytest.mark.parametrize(
    ("part", "field", "value"),
    [
        ("record", "name", "a..test"),
        ("record", "origin", ""),
        ("record", "zone", "a" * 64),
        ("record", "slot", "é.test"),
        ("record", "value", ""),
        ("record", "value", "a\nb"),
        ("record", "ttl", -1),
        ("record", "ttl", 10**12),
        ("choice", "namespace", "../kube-system"),
        ("choice", "webhookGroup", "a/b"),
        ("choice", "provider", ""),
        (None, "record", None),
        (None, "nameservers", ["a:port"]),
        (None, "cachedFor", -1),
        (None, "cachedFor", 1e300),
    ],
)
def test_an_entry_with_an_impossible_value_is_refused_when_it_is_read(part, field, value):
    stored = msgspec.to_builtins(STORED)
    assert msgspec.json.decode(msgspec.json.encode(stored), type=Dns01Entry) == STORED
    (stored[part] if part else stored)[field] = value
    with pytest.raises(msgspec.ValidationError):
        msgspec.json.decode(msgspec.json.encode(stored), type=Dns01Entry)
