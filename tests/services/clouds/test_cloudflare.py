from dataclasses import replace

import pytest

from providers import (
    ConfigError,
    CredentialsRefused,
    RecordRejected,
    Secret,
    TxtRecord,
    ZoneNotFound,
)
from providers.builtin.cloudflare import Cloudflare, CloudflareConfig
from tests.fakes.cloud_contract import ZONE, CloudBehaviour, CloudConformance
from tests.fakes.cloudflare import FakeCloudflare

TOKEN, KEY, EMAIL = FakeCloudflare.token, FakeCloudflare.key, FakeCloudflare.email


@pytest.fixture
def cloud(bind):
    with FakeCloudflare(bind) as fake:
        fake.zone_id = fake.add_zone(ZONE)
        yield fake


@pytest.fixture
async def client(cloud, open_issuer):
    block = {"apiTokenSecretRef": f"{TOKEN}\n", "email": EMAIL}
    return await open_issuer("cloudflare", block, cloud.endpoints)


class TestConformance(CloudConformance):
    provider = Cloudflare

    def config(self):
        return CloudflareConfig(api_token=Secret(TOKEN))


class TestBehaviour(CloudBehaviour):
    pass


async def test_a_global_key_works_with_its_email(cloud, open_issuer, record):
    block = {"apiKeySecretRef": KEY, "email": EMAIL}
    await (await open_issuer("cloudflare", block, cloud.endpoints)).add(ZONE, [record])
    assert cloud.bind.txt(record.name) == ["ours"]


@pytest.mark.parametrize(
    ("field", "prefix"),
    [("apiTokenSecretRef", "cfut_"), ("apiTokenSecretRef", "cfat_"), ("apiKeySecretRef", "cfk_")],
)
async def test_prefixed_credentials_work(cloud, open_issuer, record, field, prefix):
    cloud.token = cloud.key = prefix + "x" * 48
    client = await open_issuer("cloudflare", {field: cloud.key, "email": EMAIL}, cloud.endpoints)
    await client.add(ZONE, [record])
    assert cloud.bind.txt(record.name) == ["ours"]


async def test_a_batch_over_the_zones_quota_is_rejected_so_that_it_is_split(cloud, client, record):
    cloud.record_quota = 1
    with pytest.raises(RecordRejected, match="quota exceeded"):
        await client.add(ZONE, [record, replace(record, value="second")])
    await client.add(ZONE, [record])
    assert cloud.bind.txt(record.name) == ["ours"]


async def test_a_full_batch_is_one_write_and_is_found_again_across_pages(cloud, client, record):
    size = client.capabilities.batch_size
    batch = [TxtRecord(f"n{n // 2}.{record.name}", f"v{n}") for n in range(size)]
    await client.add(ZONE, batch)
    assert len(cloud.requests) == 3
    assert cloud.bind.txt(batch[-1].name) == ["v98", "v99"]
    cloud.max_page_size = 30
    await client.remove(ZONE, batch)
    assert (len(cloud.writes), cloud.records[cloud.zone_id]) == (2, [])


async def test_a_batch_survives_a_rival_making_one_of_its_changes(cloud, client, record):
    batch = [record, replace(record, value="second")]
    cloud.rivals.append(lambda: cloud.seed(record.name, ["ours"], 60))
    await client.add(ZONE, batch)
    assert cloud.bind.txt(record.name) == ["ours", "second"]
    first = {"id": cloud.records[cloud.zone_id][0]["id"]}
    cloud.rivals.append(lambda: cloud.apply(cloud.zone_id, {"deletes": [first]}))
    await client.remove(ZONE, batch)
    assert cloud.bind.txt(record.name) == []


@pytest.mark.parametrize(("asked", "given"), [(10, 60), (10**6, 86400)])
async def test_a_ttl_is_brought_within_the_allowed_range(cloud, client, record, asked, given):
    await client.add(ZONE, [replace(record, ttl=asked)])
    assert cloud.bind.ttl(record.name) == given


async def test_the_active_public_zone_is_chosen_from_its_namesakes(cloud, client, record):
    cloud.zones.clear()
    cloud.max_page_size = 2
    cloud.add_zone(ZONE, type="internal")
    with pytest.raises(ZoneNotFound, match="no public zone"):
        await client.add(ZONE, [record])
    cloud.add_zone(ZONE, status="pending")
    cloud.add_zone(ZONE)
    await client.add(ZONE, [record])
    assert cloud.bind.txt(record.name) == ["ours"]


async def test_two_active_zones_of_one_name_are_refused(cloud, client, record):
    cloud.add_zone(ZONE)
    with pytest.raises(ZoneNotFound, match="2 zones"):
        await client.add(ZONE, [record])


async def test_a_zone_that_was_made_anew_is_found_on_the_next_try(cloud, client, record):
    await client.remove(ZONE, [record])
    cloud.zones.clear()
    cloud.add_zone(ZONE)
    with pytest.raises(CredentialsRefused):
        await client.add(ZONE, [record])
    await client.add(ZONE, [record])
    assert cloud.bind.txt(record.name) == ["ours"]


@pytest.mark.parametrize(
    ("block", "remedy"),
    [
        ({"apiTokenSecretRef": "x" * 40}, "Invalid access token"),
        ({"apiTokenSecretRef": FakeCloudflare.read_only_token}, "DNS:Edit"),
        ({"apiTokenSecretRef": KEY}, r"headers \(6003\): Invalid format for Authorization header"),
        ({"apiTokenSecretRef": KEY}, "a global key in apiKeySecretRef"),
        ({"apiKeySecretRef": TOKEN, "email": EMAIL}, "A token belongs in apiTokenSecretRef"),
    ],
)
async def test_refused_credentials_come_with_the_remedy(cloud, open_issuer, record, block, remedy):
    client = await open_issuer("cloudflare", block, cloud.endpoints)
    with pytest.raises(CredentialsRefused, match=remedy):
        await client.add(ZONE, [record])


@pytest.mark.parametrize(
    ("block", "message"),
    [
        ({}, "Set apiTokenSecretRef"),
        ({"apiKeySecretRef": KEY}, "needs email"),
        ({"apiKeySecretRef": KEY, "apiTokenSecretRef": TOKEN}, "not both"),
        ({"apiTokenSecretRef": "two\nlines"}, "apiToken holds a line break"),
        ({"apiKeySecretRef": KEY, "email": "a@b\r\nX: y"}, "email holds a line break"),
    ],
)
async def test_a_bad_config_names_the_field(open_issuer, block, message):
    with pytest.raises(ConfigError, match=message):
        await open_issuer("cloudflare", block)
