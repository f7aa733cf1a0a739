import time
from dataclasses import replace

import pytest

from providers import CredentialsRefused, Secret, Throttled
from providers.builtin.digitalocean import DigitalOcean, DigitalOceanConfig
from tests.fakes.cloud_contract import ZONE, CloudBehaviour, CloudConformance
from tests.fakes.digitalocean import FakeDigitalOcean


@pytest.fixture
def cloud(bind):
    with FakeDigitalOcean(bind) as fake:
        fake.add_zone(ZONE)
        yield fake


@pytest.fixture
async def client(cloud, open_issuer):
    return await open_issuer("digitalocean", {"tokenSecretRef": cloud.token}, cloud.endpoints)


class TestConformance(CloudConformance):
    provider = DigitalOcean

    def config(self):
        return DigitalOceanConfig(Secret(self.cloud.token))


class TestBehaviour(CloudBehaviour):
    pass


async def test_every_copy_of_a_value_is_removed_from_any_page(cloud, client, record):
    foreign = [f"v{n}" for n in range(200)]
    cloud.publish = lambda *_: None  # BIND refuses a set this large.
    cloud.seed(record.name, ["ours", *foreign, "ours"], 60)
    await client.remove(ZONE, [record])
    assert [held["data"] for held in cloud.zones[ZONE]] == foreign


async def test_a_record_that_a_rival_deleted_first_is_no_error(cloud, client, record):
    await client.add(ZONE, [record])
    cloud.rivals.append(lambda: cloud.delete(ZONE, cloud.zones[ZONE][0]["id"]))
    await client.remove(ZONE, [record])
    assert (cloud.rivals, cloud.bind.txt(record.name)) == ([], [])


async def test_a_short_ttl_is_raised_to_the_minimum(cloud, client, record):
    await client.add(ZONE, [replace(record, ttl=1)])
    assert cloud.bind.ttl(record.name) == 30


async def test_the_hourly_limit_is_waited_out_until_its_reset(cloud, client, record):
    cloud.hourly_reset = time.time() + 1800
    with pytest.raises(Throttled) as caught:
        await client.add(ZONE, [record])
    assert caught.value.retry_after == pytest.approx(1800, abs=60)


@pytest.mark.parametrize("token", ["dop_v1_revoked", FakeDigitalOcean.token])
async def test_a_refused_token_comes_with_the_scopes_it_needs(cloud, open_issuer, record, token):
    cloud.scopes = {"domain:read"}
    client = await open_issuer("digitalocean", {"tokenSecretRef": token}, cloud.endpoints)
    with pytest.raises(CredentialsRefused, match="domain:read and domain:update"):
        await client.add(ZONE, [record])
