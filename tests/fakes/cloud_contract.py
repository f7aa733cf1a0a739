"""The conformance kit, and what else every provider with a `JsonService` fake must do."""

import asyncio
from dataclasses import replace

import pytest

from providers import Context, RecordRejected, Throttled, TxtRecord, ZoneNotFound
from providers.testing import Conformance
from tests.services.dns01_rig import Rig, label

ZONE = "example.test"


class CloudConformance(Conformance):
    """The module supplies the fixture `cloud`: a running fake that holds `ZONE`."""

    @pytest.fixture(autouse=True)
    def _cloud(self, cloud):
        self.cloud, self.seed = cloud, cloud.seed
        self.read, self.read_ttl = cloud.bind.txt, cloud.bind.ttl

    def context(self):
        return Context(endpoints=self.cloud.endpoints)


class CloudBehaviour:
    """The module also supplies `client`: the provider, opened from an Issuer's block."""

    async def test_the_engine_proves_a_name_and_its_wildcard_and_cleans_up(self, cloud, client):
        domain, before = f"{label()}.{ZONE}", cloud.bind.snapshot(ZONE)
        async with Rig(cloud.bind) as rig:
            account = rig.engine.account(client.name, client)
            rig.push_async_callback(account.close)
            both = [rig.open(domain, "apex"), rig.open(f"*.{domain}", "wildcard")]
            await rig.hurried(asyncio.gather(*(rig.ready(one, account) for one in both)))
            assert cloud.bind.txt(f"_acme-challenge.{domain}") == ["apex", "wildcard"]
            await rig.hurried(asyncio.gather(*(one.withdraw(account) for one in both)))
        assert cloud.bind.snapshot(ZONE) == before

    async def test_values_at_the_apex_and_split_values_are_kept(self, cloud, client):
        cloud.seed(ZONE, ["v=spf1 -all", "k" * 300], 3600)
        before = cloud.bind.snapshot(ZONE)
        await client.add(ZONE, [TxtRecord(ZONE, "ours")])
        assert cloud.bind.txt(ZONE) == ["k" * 300, "ours", "v=spf1 -all"]
        assert cloud.bind.ttl(ZONE) == 3600
        await client.remove(ZONE, [TxtRecord(ZONE, "ours")])
        assert cloud.bind.snapshot(ZONE) == before

    async def test_a_new_name_gets_the_ttl_asked_for(self, cloud, client, record):
        await client.add(ZONE, [replace(record, ttl=90)])
        assert cloud.bind.ttl(record.name) == 90

    async def test_a_value_left_by_cert_manager_is_taken_over(self, cloud, client, record):
        cloud.seed(record.name, [record.value], 120)
        await client.add(ZONE, [record])
        assert not [path for _, path in cloud.writes if not path.startswith("/login")]
        await client.remove(ZONE, [record])
        assert cloud.bind.txt(record.name) == []

    async def test_a_value_written_between_our_read_and_write_is_kept(self, cloud, client, record):
        cloud.rivals.append(lambda: cloud.seed(record.name, ["theirs"], 60))
        await client.add(ZONE, [record])
        assert cloud.bind.txt(record.name) == ["ours", "theirs"]

    async def test_a_zone_that_the_account_lacks_is_named(self, client):
        with pytest.raises(ZoneNotFound, match=r"other\.test"):
            await client.add("other.test", [TxtRecord("_acme-challenge.other.test", "ours")])

    async def test_a_cname_at_the_name_rejects_the_record(self, cloud, client, record):
        cloud.bind.add(record.name, "CNAME", "elsewhere.test.")
        with pytest.raises(RecordRejected, match="CNAME"):
            await client.add(ZONE, [record])

    async def test_a_rate_limit_says_how_long_to_wait(self, cloud, client, record):
        cloud.use_up_rate_limit()
        with pytest.raises(Throttled) as caught:
            await client.add(ZONE, [record])
        window = cloud.rate_limit[1]
        assert window / 2 < caught.value.retry_after <= window + 1
