"""No TXT record is left: not after a crash, a lost Secret or a takeover. If one is, it is named."""

import json

import pytest

from tests.fakes.backends import DELETING
from tests.integration.dns01_tools import (
    ALONE,
    NO_CLOUD_METADATA,
    QUICK,
    is_gone,
    journal_of,
    no_leases,
)
from tests.lab.issuer import Issuer, rfc2136
from tests.lab.layout import spare_address
from tests.lab.waiting import eventually

FINALIZER = "acme.cert-manager.io/finalizer"
PATIENT = QUICK | {"acme-solver.io/dns01-settle-time": "1h"}


def name_of(order):
    return f"_acme-challenge.{order.names[0]}"


async def test_after_a_kill_at_any_stage_and_the_loss_of_challenge_and_issuer_no_zone_has_changed(
    tenant, install, new_backend, new_issuer, api_proxy, ca_proxy
):
    """One kill catches a challenge at each stage with each provider."""
    services = [await new_backend(name) for name in DELETING]
    flags = [ALONE, *(flag for service in services for flag in service.flags)]
    issuer = await new_issuer(services[0].solver, annotations=QUICK, ca=ca_proxy.url)
    orders, holds = {}, []
    for service in services:
        for stage in ("journalled", "written", "accepted", "cleaning"):
            domain = f"{stage}.{service.domain}"
            service.seed(service.prepare(domain), ttl=2)
            order = await issuer.order(domain, solver=service.solver, create=False)
            orders[service.name, stage] = order
            holds.append(hold_at(stage, order, api_proxy, ca_proxy))
    before = [service.bind.snapshot(service.domain) for service in services]
    controller = await install.start(*flags, via=api_proxy, env=NO_CLOUD_METADATA)
    for order in orders.values():
        await order.create_challenges()
    for hold in holds:
        await hold.reached()
    controller.kill()
    for (_, stage), order in orders.items():
        written = order.challenge["spec"]["key"] in services[0].bind.txt(name_of(order))
        assert written is (stage != "journalled")
    for resource in ("challenges", "issuers"):
        await tenant.delete(resource)
    services[0].fake.fail("ChangeResourceRecordSets", 500, "InternalFailure")
    services[1].fake.fail("changes.create", 500, "internalError")

    await install.start(*flags, env=NO_CLOUD_METADATA)
    await eventually(lambda: [s.bind.snapshot(s.domain) for s in services] == before)


def hold_at(stage, order, api_proxy, ca_proxy):
    def is_its_accept(request):
        return order.challenge["spec"]["url"].endswith(request.path)

    def is_cleaning(request):
        return journal_of(json.loads(request.body))["phase"] == "cleaning"

    def is_its_lease(request):
        body = str(request.body)
        return order.names[0] in body and (stage == "journalled" or is_cleaning(request))

    if stage in ("written", "accepted"):
        return ca_proxy.hold("accept", landed=stage == "accepted", when=is_its_accept)
    return api_proxy.hold("* leases", landed=True, when=is_its_lease)


async def test_acme_dns_slots_are_respected_after_a_kill(
    tenant, new_backend, new_issuer, ca_proxy, embed
):
    service = await new_backend("acmedns")
    issuer = await new_issuer(service.solver, ca=ca_proxy.url)
    domains = [f"{label}.{service.domain}" for label in "abc"]
    for domain in domains:
        service.prepare(domain)
    controller = await embed()
    accept = ca_proxy.hold("accept")
    oldest = await issuer.order(domains[0])
    await accept.reached()
    await (await issuer.order(domains[1])).issued()
    await controller.crash()

    controller = await embed()
    third = await issuer.order(domains[2])
    await controller.reason(third, "WaitingForSlot")
    accept.release()
    await controller.valid(oldest, step=10)
    await controller.valid(third)
    assert len(service.fake.writes) == 3


async def test_a_write_of_a_dead_leader_that_lands_after_the_cleanup_is_removed_too(
    install, new_issuer, zones, embed
):
    controller = await embed()
    order = await (await new_issuer(rfc2136(), annotations=PATIENT)).order()
    (value,) = await eventually(lambda: zones.lookup(name_of(order)))
    await controller.crash()
    await order.delete_challenges()
    controller = await embed()
    await eventually(lambda: is_gone(zones, name_of(order)))
    await zones.set(name_of(order), "TXT", f'"{value}"')
    await controller.until(lambda: no_leases(install), step=30)
    assert await is_gone(zones, name_of(order))


async def test_a_challenge_recreated_after_a_crash_inherits_the_second_cleaning_without_waiting(
    tenant, install, new_issuer, zones, embed
):
    controller = await embed()
    issuer = await new_issuer(rfc2136(), annotations=PATIENT)
    order = await issuer.order()
    (value,) = await eventually(lambda: zones.lookup(name_of(order)))
    await controller.crash()
    await order.delete_challenges()
    await issuer.patch({"metadata": {"annotations": QUICK}})
    order.challenges = [await tenant.create(order.challenge | {"metadata": {"name": "again"}})]
    controller = await embed()
    await order.issued(timeout=90)
    await eventually(lambda: is_gone(zones, name_of(order)))
    await zones.set(name_of(order), "TXT", f'"{value}"')
    await controller.until(lambda: no_leases(install), step=30)
    assert await is_gone(zones, name_of(order))


async def test_a_namespace_goes_at_once_and_its_record_is_removed_with_the_key_in_memory(
    tenant, install, embed, new_issuer, zones
):
    await embed()
    issuer = await new_issuer(rfc2136(), annotations=PATIENT)
    order = await issuer.order()
    await eventually(lambda: zones.lookup(name_of(order)))

    async def namespace_is_gone():
        return await tenant.get("namespaces", tenant.namespace) is None

    await tenant.delete("namespaces", tenant.namespace)

    await eventually(namespace_is_gone)
    await eventually(lambda: is_gone(zones, name_of(order)))
    await eventually(lambda: no_leases(install))


async def test_a_record_that_cannot_be_removed_is_reported_exactly_at_the_deadline(
    tenant, install, new_issuer, zones, embed
):
    controller = await embed()
    order = await (await new_issuer(rfc2136(), annotations=PATIENT)).order()
    (value,) = await eventually(lambda: zones.lookup(name_of(order)))
    await controller.stop()
    for resource in ("issuers", "secrets", "challenges"):
        await tenant.delete(resource)
    controller = await embed()

    async def is_cleaning():
        return journal_of((await install.leases())[0])["phase"] == "cleaning"

    await eventually(is_cleaning)
    await controller.pass_time(540, step=30)
    assert await is_cleaning()
    await controller.pass_time(150, step=30)
    (event,) = await eventually(
        lambda: install.api.list("events", fields="reason=RecordLeftBehind")
    )
    assert f'{name_of(order)}. TXT "{value}" in zone example.test' in event["message"]
    await eventually(lambda: no_leases(install))
    assert controller.metric("acme_solver_leftover_records_total") == 1


async def test_mending_an_issuer_whose_server_was_wrong_does_not_wait_for_the_old_cleanup(
    tenant, install, embed, new_issuer
):
    controller = await embed()
    issuer = await new_issuer(rfc2136(), annotations=QUICK)
    order = await issuer.order(solver=rfc2136(nameserver=spare_address(), protocol="TCP"))
    await order.reason("ProviderFailed")
    mended = json.loads(json.dumps(order.challenge))
    mended["metadata"], mended["spec"]["solver"] = {"name": "mended"}, rfc2136()
    successor = await tenant.create(mended)
    await order.delete_challenges()
    order.challenges = [successor]
    await order.issued(timeout=60)
    await install.assert_nothing_left()
    assert controller.metric("acme_solver_leftover_records_total") == 0


async def test_a_value_that_two_namespaces_share_stays_until_both_are_done_even_across_a_restart(
    tenant, new_tenant, install, new_issuer, zones, embed
):
    other = await new_tenant()
    await install.grant(other)
    controller = await embed()
    issuer = await new_issuer(rfc2136(), annotations=PATIENT)
    await Issuer.create(
        other, rfc2136(), name=issuer.name, annotations=PATIENT, key=issuer.account.key
    )
    order = await issuer.order()
    await other.create(order.challenge | {"metadata": {"name": "twin"}})

    async def leases(count):
        return len(await install.leases()) == count

    await eventually(lambda: leases(2))
    await eventually(lambda: zones.lookup(name_of(order)))
    await controller.stop()
    await order.delete_challenges()
    controller = await embed()
    await controller.until(lambda: leases(1), step=30)
    assert await zones.lookup(name_of(order))
    assert not controller.metric("acme_solver_provider_calls_total", call="remove")
    await other.delete("challenges", "twin")
    await install.assert_nothing_left()


@pytest.mark.parametrize("found", ["pending", "valid", "terminating"])
async def test_a_record_that_cert_manager_presented_is_adopted_and_removed(
    found, tenant, install, new_issuer, zones, embed
):
    solver = {"dns01": rfc2136()["dns01"] | {"cnameStrategy": "Follow"}}
    order = await (await new_issuer(solver, annotations=QUICK)).order(create=False)
    target = tenant.host("delegated")
    await zones.set(name_of(order), "CNAME", target)
    await zones.set(target, "TXT", f'"{order.challenge["spec"]["key"]}"', '"foreign"', ttl=1)
    order.challenge["metadata"]["finalizers"] = [FINALIZER]
    state = "valid" if found == "valid" else "pending"
    order.challenge["status"] = {"state": state, "presented": True, "processing": True}
    await order.create_challenges()
    if found == "terminating":
        await order.delete_challenges()

    await embed()
    if found == "pending":
        await order.issued()

    async def released():
        assert await zones.lookup(target) == ["foreign"]
        return not any(c["metadata"].get("finalizers") for c in await tenant.list("challenges"))

    await eventually(released)
    await install.assert_nothing_left()
