"""Batches, pacing, back-off and the waits before the CA is sent, with providers that misbehave."""

import asyncio
import contextvars
import itertools
import uuid
from collections import Counter

import pytest

from providers import CredentialsRefused, ProviderError, RecordRejected, Throttled, TxtRecord
from providers.host.runtime import Runtime
from providers.net.tenant import TENANT
from solvers.model.dns_names import PREFIX
from solvers.model.journal import Phase
from solvers.model.reasons import Fault, Reason
from tests.lab.bind import Bind
from tests.lab.waiting import eventually
from tests.services.dns01_rig import Rig, blocked, digest, discard, label


@pytest.fixture(scope="module")
def bind(tmp_path_factory):
    with Bind(tmp_path_factory.mktemp("bind")) as server:
        yield server


@pytest.fixture
async def rig(bind):
    async with Rig(bind) as rig:
        yield rig


def fresh(rig, **settings):
    return rig.open(f"{label()}.example.test", **settings)


async def publish_together(publications, account):
    """Release them at one moment, as their journal writes end, however slow the lookups were."""
    together = asyncio.Barrier(len(publications))
    steps = [p.publish(account, lambda entry: together.wait()) for p in publications]
    return await asyncio.gather(*steps, return_exceptions=True)


def failing(error):
    async def before(action, records):
        raise error() if callable(error) else error

    return before


async def test_records_are_batched_within_the_limit_and_calls_are_paced(rig):
    account, script = await rig.scripted(batch_size=10, calls_per_second=0.2)
    publications = [fresh(rig) for _ in range(25)]
    await rig.hurried(publish_together(publications, account))
    await rig.hurried(asyncio.gather(*(p.withdraw(account) for p in publications)))
    assert script.sizes("add") == script.sizes("remove") == [10, 10, 5]
    times = [at for at, _, _ in script.calls]
    assert min(later - at for at, later in itertools.pairwise(times)) > 4.4
    labels = {"provider": "scripted", "call": "add", "outcome": "ok"}
    assert rig.metrics.get_sample_value("acme_solver_provider_calls_total", labels) == 3


async def test_a_rejected_record_is_split_off_at_once(rig):
    account, script = await rig.scripted(batch_size=100)
    publications = [fresh(rig) for _ in range(16)]

    async def refuse(action, records):
        if any(record.name == publications[5].name for record in records):
            raise RecordRejected("This name is protected.")

    script.before = refuse
    results = await publish_together(publications, account)
    assert [n for n, result in enumerate(results) if result] == [5]
    assert results[5].reason is Reason.RECORD_REJECTED
    assert len(script.calls) == 9


async def test_a_name_that_fails_its_batch_without_saying_so_is_isolated_by_retries(rig):
    account, script = await rig.scripted(batch_size=100)
    bad, *good = publications = [fresh(rig) for _ in range(16)]

    async def refuse(action, records):
        if any(record.name == bad.name for record in records):
            raise CredentialsRefused("Not for that name.")

    script.before = refuse
    assert all(await publish_together(publications, account))
    for _ in range(3):
        rig.clock.skip(80)
        steps = [p.publish(account, discard) for p in publications]
        await asyncio.gather(*steps, return_exceptions=True)
    assert [rig.bind.txt(p.name) for p in good] == [[p.value] for p in good]
    assert rig.bind.txt(bad.name) == []


async def test_a_fresh_request_id_neither_changes_the_reason_nor_defeats_the_back_off(rig):
    account, script = await rig.scripted()
    script.before = failing(lambda: ProviderError(f"Internal error {uuid.uuid4()}. Try again."))
    publication, reasons = fresh(rig), set()
    for _ in range(600):
        reasons.add(str(await blocked(publication.publish(account, discard))))
        rig.clock.skip(1)
    assert reasons == {"ProviderFailed: Internal error <varies>. Try again."}
    assert 10 <= len(script.calls) <= 15


async def test_retries_are_spread_out_but_those_of_one_batch_stay_together(rig):
    account, script = await rig.scripted(batch_size=2)
    script.before = failing(ProviderError("Down."))
    await publish_together(publications := [fresh(rig) for _ in range(10)], account)
    waits = Counter(round(p.retry.failure.until - p.retry.tried_at, 6) for p in publications)
    assert list(waits.values()) == script.sizes("add") == [2] * 5
    assert all(2 <= wait <= 2.5 for wait in waits)


async def test_new_credentials_are_tried_without_waiting(rig):
    account, script = await rig.scripted()
    script.before = failing(CredentialsRefused("No."))
    publication = fresh(rig)
    await blocked(publication.publish(account, discard))
    rig.clock.skip(1)
    assert await rig.ready(publication, await rig.rfc2136()) == []


async def test_a_throttled_account_pauses_for_as_long_as_it_is_told(rig):
    account, script = await rig.scripted()
    script.before = failing(Throttled("Slow down.", retry_after=300))
    first, second = fresh(rig), fresh(rig)
    for publication in (first, second):
        wait = await blocked(publication.publish(account, discard))
        assert wait.reason is Reason.PROVIDER_THROTTLED
        assert wait.retry_after > 250
    assert len(script.calls) == 1
    script.before = None
    await rig.ready(second, account)
    assert script.calls[1][0] - script.calls[0][0] >= 300


async def test_a_hanging_provider_times_out_and_holds_up_no_other(rig):
    healthy = await rig.rfc2136()
    rig.runtime = Runtime(timeout=1)
    account, script = await rig.scripted()
    script.before = lambda action, records: asyncio.Event().wait()
    stuck = fresh(rig)
    waiting = asyncio.create_task(blocked(stuck.publish(account, discard)))
    await rig.ready(fresh(rig), healthy)
    assert (await waiting).reason is Reason.PROVIDER_TIMEOUT
    assert stuck.late_until
    assert stuck.touched


async def test_nothing_is_written_unless_the_entry_was_saved(rig):
    account, script = await rig.scripted()

    async def save(entry):
        raise OSError("disk full")

    publication = fresh(rig)
    with pytest.raises(OSError, match="disk full"):
        await publication.publish(account, save)
    await publication.withdraw(account)
    assert script.calls == []


async def test_a_replica_that_no_longer_leads_calls_no_provider(rig):
    account, script = await rig.scripted()

    async def lose_the_lead(entry):
        rig.leading = False

    await blocked(fresh(rig).publish(account, lose_the_lead))
    assert script.calls == []


async def test_a_write_that_was_refused_needs_no_cleanup(rig):
    account, script = await rig.scripted()
    script.before = failing(CredentialsRefused("No."))
    publication = fresh(rig)
    await blocked(publication.publish(account, discard))
    await publication.withdraw(account)
    assert script.sizes("remove") == []


async def test_withdrawing_during_the_write_removes_after_it(rig):
    account, script = await rig.scripted()
    gate = asyncio.Event()
    script.before = lambda action, records: gate.wait()
    publication = fresh(rig)
    publishing = asyncio.create_task(publication.publish(account, discard))
    await eventually(lambda: script.calls)
    publishing.cancel()
    withdrawing = asyncio.create_task(publication.withdraw(account))
    assert not (await asyncio.wait([withdrawing], timeout=0.05))[0]
    gate.set()
    await withdrawing
    assert [action for _, action, _ in script.calls] == ["add", "remove"]
    assert rig.bind.txt(publication.name) == []


async def test_a_failed_removal_is_retried_from_the_stored_entry(rig):
    account, script = await rig.scripted()
    publication = fresh(rig)
    await publication.publish(account, discard)
    rig.restart()
    resumed = rig.resume(publication.entry)
    script.before = failing(ProviderError("Try later."))
    wait = await blocked(resumed.withdraw(account))
    script.before = None
    rig.clock.skip(wait.retry_after)
    await resumed.withdraw(account)
    assert rig.bind.txt(publication.name) == []


async def test_a_shared_value_stays_until_its_last_user_has_finished(rig):
    accounts = [await rig.rfc2136(), await rig.rfc2136()]
    domain, value = f"{label()}.example.test", digest()
    first, second = rig.open(domain, value), rig.open(domain, value)
    await asyncio.gather(first.publish(accounts[0], discard), second.publish(accounts[1], discard))
    await first.withdraw(accounts[0])
    assert rig.bind.txt(first.name) == [value]
    await second.withdraw(accounts[1])
    assert rig.bind.txt(first.name) == []


async def test_a_record_that_keeps_being_deleted_meets_a_back_off_and_is_named(rig):
    account, script = await rig.scripted()
    publication, reasons = fresh(rig, settle=5), set()
    for _ in range(300):
        try:
            await publication.publish(account, discard)
            await publication.verify()
        except Fault as wait:
            reasons.add(wait.reason)
        rig.bind.delete(publication.name, zone="example.test")
        rig.clock.skip(2)
    assert Reason.CHANGE_REVERTED in reasons
    assert 4 <= len(script.calls) <= 10


@pytest.mark.parametrize(("chosen", "waited"), [(None, 30), (0, 0), (7, 7)])
async def test_the_settle_time_is_the_providers_unless_the_user_sets_one(rig, chosen, waited):
    account, _ = await rig.scripted(settle_seconds=30)
    publication = fresh(rig, settle=chosen, ttl=17)
    waits = await rig.ready(publication, account)
    assert sum(wait.retry_after for wait in waits) == pytest.approx(waited, abs=0.01)
    assert rig.bind.ttl(publication.name) == 17


async def test_a_provider_that_takes_five_minutes_is_waited_for_with_few_writes(rig):
    account, script = await rig.scripted()
    script.writes = False
    publication = fresh(rig)
    rig.clock.call_later(300, lambda: rig.bind.seed(publication.name, [publication.value]))
    waits = await rig.ready(publication, account)
    assert len(waits) < 45
    assert len({str(wait) for wait in waits}) == 2
    assert len(script.calls) <= 7


async def test_the_in_sync_signal_replaces_the_settle_time_and_is_polled_once_a_batch(rig):
    account, script = await rig.scripted(batch_size=10, settle_seconds=600)
    script.change_id = "C1"
    publications = [fresh(rig) for _ in range(10)]
    await publish_together(publications, account)
    waits = await asyncio.gather(*(blocked(p.verify()) for p in publications))
    assert {wait.reason for wait in waits} == {Reason.SETTLING}
    assert len(script.sizes("in_sync")) == 1
    script.in_sync = True
    rig.clock.skip(1)
    for publication in publications:
        await publication.verify()
    assert len(script.sizes("in_sync")) == 2


async def test_the_first_value_waits_for_its_sibling_so_that_neither_waits_out_the_ttl(rig):
    account, domain = await rig.rfc2136(), f"{label()}.example.test"
    apex = rig.open(domain)
    apex.change(sibling_wait=3)
    await apex.publish(account, discard)
    assert "other value" in (await blocked(apex.verify())).message
    wildcard = rig.open(f"*.{domain}")
    rig.clock.skip(5)
    assert "other value" in (await blocked(apex.verify())).message
    assert await rig.ready(wildcard, account) == []
    await apex.verify()
    apex.sent_to_ca()
    await apex.withdraw(account)
    await wildcard.verify()


async def test_a_sibling_that_never_comes_is_not_waited_for_long(rig):
    publication = fresh(rig)
    publication.change(sibling_wait=3)
    waits = await rig.ready(publication, await rig.rfc2136())
    assert waits
    assert sum(wait.retry_after for wait in waits) < 4


@pytest.mark.parametrize("first_is", ["validating", "finished", "finished before a restart"])
async def test_a_value_that_comes_after_the_ca_waits_out_the_ttl_as_served(rig, first_is):
    account, script = await rig.scripted()
    script.writes = False
    domain = f"{label()}.example.test"
    first, value = rig.open(domain), digest()
    rig.bind.seed(first.name, ["foreign", first.value], ttl=300)
    await rig.ready(first, account)
    first.sent_to_ca()
    if first_is != "validating":
        await first.withdraw(account)
    if first_is == "finished before a restart":
        rig.restart()
        cached_for = first.cached_until - rig.clock.monotonic()
        rig.resume_from_lease(first.entry, Phase.CLEANING, cached_for=cached_for)
    rig.bind.seed(first.name, [value], ttl=300)
    waits = await rig.ready(rig.open(domain, value), account)
    assert "Waiting out the TTL" in waits[0].message
    assert 280 < sum(wait.retry_after for wait in waits) <= 301.5


async def test_after_a_restart_a_value_that_the_ca_was_sent_to_is_not_written_or_waited_for(rig):
    account, script = await rig.scripted(settle_seconds=30)
    domain = f"{label()}.example.test"
    pair = [rig.open(domain), rig.open(domain)]
    await rig.hurried(asyncio.gather(*(rig.until_ready(p, account) for p in pair)), step=2)
    rig.restart()
    pair = [rig.resume_from_lease(p.entry, Phase.ACCEPTING) for p in pair]
    assert [await rig.ready(publication, account) for publication in pair] == [[], []]
    assert len(script.calls) == 2


async def test_a_stranger_with_a_service_of_its_own_takes_no_slot_and_adds_no_long_wait(rig):
    own, _ = await rig.scripted(values_per_name=1, ttl=5)
    elsewhere, script = await rig.scripted(values_per_name=1, ttl=86_400)
    script.writes = False
    publication = fresh(rig)
    stranger = rig.open(publication.name.removeprefix(PREFIX), realm="stranger", check=False)
    await stranger.publish(elsewhere, discard)
    stranger.sent_to_ca()
    assert sum(wait.retry_after for wait in await rig.ready(publication, own)) < 30


async def test_500_records_that_trickle_in_over_a_minute_take_few_calls(rig):
    account, script = await rig.scripted(batch_size=250, calls_per_second=4)
    script.writes = False
    done = []
    for number in range(500):
        record = TxtRecord(f"_acme-challenge.n{number}.example.test", digest())
        done.append(account.submit("add", "example.test", record).done)
        rig.clock.skip(0.12)
        await asyncio.sleep(0.001)
    await rig.hurried(asyncio.gather(*done))
    assert sum(script.sizes("add")) == 500
    assert len(script.calls) <= 8


def submit_as(tenant, account, zone="example.test", batch_limit=None):
    record = TxtRecord(f"_acme-challenge.{label()}.{zone}", tenant)
    context = contextvars.copy_context()
    context.run(TENANT.set, tenant)
    return context.run(account.submit, "add", zone, record, batch_limit).done


@pytest.mark.parametrize("zones", [1, 30], ids=["in one zone", "in many zones"])
async def test_one_tenants_long_queue_does_not_hold_up_another_of_the_same_account(rig, zones):
    account, script = await rig.scripted(calls_per_second=0.5)
    script.writes = False
    for number in range(30):
        submit_as("greedy", account, f"z{number % zones}.test")
    await asyncio.sleep(0)
    await rig.hurried(submit_as("modest", account, "z0.test"))
    assert [records[0].value for _, _, records in script.calls].index("modest") <= 3


async def test_retries_of_a_failed_batch_keep_tenants_apart(rig):
    account, script = await rig.scripted(batch_size=100)
    script.writes = False
    await asyncio.gather(*(submit_as(tenant, account, batch_limit=25) for tenant in "abab"))
    assert [{record.value for record in records} for _, _, records in script.calls] == [
        {"a"},
        {"b"},
    ]


async def test_a_tenant_with_many_lists_of_resolvers_evicts_only_its_own_views(rig):
    own = rig.engine.view(rig.settings())
    token = TENANT.set("greedy")
    first = rig.engine.view(rig.settings())
    for port in range(1, 300):
        rig.engine.view(rig.settings(nameservers=(f"127.0.0.1:{port}",)))
    assert rig.engine.view(rig.settings()) not in (first, own)
    TENANT.reset(token)
    assert rig.engine.view(rig.settings()) is own
