"""The engine with each of the four providers, against BIND and the strict fakes."""

import asyncio
import uuid

import pytest

from solvers.model.reasons import Reason
from tests.fakes.backends import DELETING, PROVIDERS, backend
from tests.fakes.service import Refusal
from tests.lab.bind import Bind
from tests.services.dns01_rig import Rig, blocked, discard, label

ZONES = {"example.test": "", "aliased.test": "* CNAME lb.example.test."}
WRITES = {"route53": "ChangeResourceRecordSets", "clouddns": "changes.create", "acmedns": "update"}


@pytest.fixture(scope="module")
def bind(tmp_path_factory):
    with Bind(tmp_path_factory.mktemp("bind"), ZONES) as server:
        yield server


@pytest.fixture
async def rig(bind, monkeypatch):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    async with Rig(bind) as rig:
        yield rig


async def connect(rig, provider, zone="example.test"):
    service = rig.enter_context(backend(provider, rig.bind, zone))
    return service, await rig.account(provider, service.settings, service.secret, service.endpoints)


def fresh(rig, service, **settings):
    domain = f"{label()}.example.test"
    service.prepare(domain)
    return rig.open(domain, **settings)


@pytest.mark.parametrize("provider", PROVIDERS)
async def test_apex_and_wildcard_each_stay_until_their_own_end(rig, provider):
    service, account = await connect(rig, provider)
    domain = f"{label()}.example.test"
    name = service.prepare(domain)
    apex, wildcard = rig.open(domain), rig.open(f"*.{domain}")
    await asyncio.gather(rig.ready(apex, account), rig.ready(wildcard, account))
    assert rig.bind.txt(name) == sorted([apex.value, wildcard.value])
    await apex.withdraw(account)
    assert wildcard.value in rig.bind.txt(name)
    await wildcard.withdraw(account)
    assert rig.bind.txt(name) == [] or provider not in DELETING


@pytest.mark.parametrize("provider", PROVIDERS)
async def test_a_value_that_vanishes_before_the_check_is_written_again(rig, provider):
    service, account = await connect(rig, provider)
    publication = fresh(rig, service)
    await publication.publish(account, discard)
    service.lose(publication.entry.name)
    assert len(await rig.ready(publication, account)) < 25
    assert rig.bind.txt(publication.entry.name) == [publication.value]


@pytest.mark.parametrize("provider", DELETING)
async def test_the_ttl_and_settle_time_are_the_users(rig, provider):
    service, account = await connect(rig, provider)
    publication = fresh(rig, service, ttl=123, settle=45)
    waits = await rig.ready(publication, account)
    assert [round(wait.retry_after) for wait in waits] == [45]
    assert rig.bind.ttl(publication.name) == 123


@pytest.mark.parametrize("provider", DELETING)
async def test_a_wildcard_cname_is_left_alone_and_serves_again_afterwards(rig, provider):
    _, account = await connect(rig, provider, "aliased.test")
    domain = f"{label()}.aliased.test"
    publication = rig.open(domain, follow_cnames=True)
    await rig.ready(publication, account)
    assert publication.entry.name == publication.name
    assert publication.warning.reason is Reason.WILDCARD_SHADOWED
    await publication.withdraw(account)
    assert rig.bind.rrset(domain, "CNAME")


@pytest.mark.parametrize("provider", WRITES)
async def test_a_service_that_always_fails_gets_few_calls_and_one_reason(rig, provider):
    service, account = await connect(rig, provider)

    def refuse():
        raise Refusal(500, "InternalFailure", f"Request {uuid.uuid4()} failed")

    service.fake.before(WRITES[provider], refuse, times=1000)
    publication, reasons = fresh(rig, service), set()
    end = rig.clock.monotonic() + 600
    while rig.clock.monotonic() < end:
        reasons.add(str(await rig.hurried(blocked(publication.publish(account, discard)), 0.2)))
        rig.clock.skip(5)
    assert len(reasons) == 1
    assert 5 < service.fake.calls[WRITES[provider]] <= 15


async def test_route53_throttling_is_ridden_out_with_few_calls(rig):
    service, account = await connect(rig, "route53")
    service.fake.fail(WRITES["route53"], 400, "Throttling", "Rate exceeded", times=3)
    service.fake.fail(WRITES["route53"], 400, "PriorRequestNotComplete", times=2)
    publications = [fresh(rig, service) for _ in range(50)]
    await rig.hurried(asyncio.gather(*(rig.until_ready(p, account) for p in publications)), 0.1)
    assert all(rig.bind.txt(p.name) == [p.value] for p in publications)
    assert service.fake.calls["ListHostedZonesByName"] == 1
    assert 5 < service.fake.calls[WRITES["route53"]] <= 12
    assert service.fake.throttled == 0
    labels = {"provider": "route53", "call": "add", "outcome": "throttled"}
    assert rig.metrics.get_sample_value("acme_solver_provider_calls_total", labels) == 5


@pytest.mark.parametrize("restart", [False, True], ids=["one process", "across a restart"])
async def test_acme_dns_never_evicts_a_value_in_use(rig, restart):
    service, account = await connect(rig, "acmedns")
    first, second = fresh(rig, service), fresh(rig, service)
    for publication in (first, second):
        await rig.ready(publication, account)
    await second.withdraw(account)
    if restart:
        rig.restart()
        first = rig.resume(first.entry)
    rest = [fresh(rig, service) for _ in range(3)]
    for publication in rest:
        wait = await blocked(publication.publish(account, discard))
        assert wait.reason is Reason.WAITING_FOR_SLOT
    await rig.ready(first, account)
    await first.withdraw(account)

    async def solve(publication):
        await rig.until_ready(publication, account)
        await rig.clock.sleep(3)
        assert publication.value in service.fake.values(publication.entry.name)
        await publication.withdraw(account)

    await rig.hurried(asyncio.gather(*map(solve, rest)))
    assert len(service.fake.writes) == 5


async def test_after_a_restart_a_free_acme_dns_slot_is_still_known_to_be_free(rig):
    service, account = await connect(rig, "acmedns")
    stale, first = fresh(rig, service), fresh(rig, service)
    await stale.publish(account, discard)
    await stale.withdraw(account)
    await rig.ready(first, account)
    rig.restart()
    rig.resume(first.entry)
    second = fresh(rig, service)
    await second.publish(account, discard)
    assert service.fake.values(first.entry.name) == sorted([first.value, second.value])


async def test_an_acme_dns_write_whose_answer_was_lost_is_not_repeated(rig):
    service, account = await connect(rig, "acmedns")
    first, second = fresh(rig, service), fresh(rig, service)
    await first.publish(account, discard)

    def land_and_fail():
        service.fake.write(first.entry.name, second.value)
        raise Refusal(502, "bad_gateway")

    service.fake.before("update", land_and_fail)
    rig.clock.skip(2)
    assert (await blocked(second.publish(account, discard))).reason is Reason.PROVIDER_FAILED
    await rig.ready(second, account)
    assert [value for _, value, _ in service.fake.writes] == [first.value, second.value]


async def test_a_missing_acme_dns_cname_is_spelled_out(rig):
    service, account = await connect(rig, "acmedns")
    publication = rig.open(f"{label()}.example.test")
    wait = await blocked(publication.publish(account, discard))
    assert wait.reason is Reason.DELEGATION_MISSING
    assert f"{publication.name}. CNAME {service.account['fulldomain']}." in wait.message
    assert service.fake.writes == []


async def test_a_sibling_that_queues_for_its_acme_dns_write_is_still_waited_for(rig):
    service, account = await connect(rig, "acmedns")
    first = fresh(rig, service)
    second = rig.open(first.name.removeprefix("_acme-challenge."))

    async def meanwhile(entry):
        await blocked(second.publish(account, discard))

    await first.publish(account, meanwhile)
    assert "other value" in (await blocked(first.verify())).message
