"""Today's controller beside the recordings of the first release, in `tests/released`."""

import asyncio

import pytest

from tests.integration.dns01_tools import QUICK, no_leases
from tests.lab.waiting import eventually
from tests.released.phases import SETTINGS, set_up
from tests.released.scenarios import SCENARIOS, Case, observed, recorded, translate

# Counts that depend on timing: how often the CA is polled, and how often a wait is reported.
SLACK = {"API reads": 3, "API writes": 2, "CA reads": 3}


def expected_effects(scenario):
    """Each difference from the release goes here, with its reason."""
    return recorded(scenario)["effects"]


def expected_objects(scenario, facts):
    """Each difference from the release goes here, with its reason."""
    recording = recorded(scenario)
    return without_digests(translate(recording["created"], recording["facts"], facts))


def without_digests(objects):
    for manifest in objects.values():
        del manifest["metadata"]["annotations"][SETTINGS]
    return objects


@pytest.mark.parametrize("scenario", SCENARIOS)
async def test_it_sends_what_the_release_sent(install, scenario):
    async with observed() as observer:
        case = await observer.prepare(scenario, install)
        await observer.run(case)

    assert observer.effects(case) == expected_effects(scenario)
    assert without_digests(observer.created()) == expected_objects(scenario, case.facts())
    most, counts = recorded(scenario)["most"], observer.counts(case)
    over = {what: n for what, n in counts.items() if n > most.get(what, 0) + SLACK.get(what, 0)}
    assert not over, most


@pytest.mark.parametrize("scenario", SCENARIOS)
async def test_it_finishes_what_the_release_left_after_any_write(
    tenant, install, embed, new_issuer, ca_proxy, audit, scenario
):
    recording = recorded(scenario)
    cases = [(Case(scenario, install), phase) for phase in recording["phases"]]
    issuer = await new_issuer(cases[0][0].solver, annotations=QUICK, ca=ca_proxy.url)
    for case, _ in cases:
        await case.place(issuer)
    await asyncio.gather(*(set_up(case, recording, phase) for case, phase in cases))

    async def pods_are_up():
        return len(await tenant.ready_pods()) == len(await tenant.list("pods"))

    await eventually(pods_are_up)
    running = await embed()
    for case, _ in cases:
        await running.until(case.solved, step=1)
        await case.finish()
    await running.until(lambda: no_leases(install), step=1)
    await install.assert_nothing_left(keep=[case.site for case, _ in cases])

    for case, phase in cases:
        await case.assert_site_is_as_it_was()
        accepts = [r for r in ca_proxy.seen("accept") if case.spec["url"].endswith(r.path)]
        assert len(accepts) == (0 if case.native or phase["accepted"] else 1), phase
        for resource in recording["created"]:
            made = audit.creates(resource, user=install.user, name=case.object_name)
            assert len(made) == (0 if resource in phase["objects"] or phase["accepted"] else 1), (
                phase
            )
