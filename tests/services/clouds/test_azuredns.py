from functools import partial

import pytest

from providers import (
    AmbientCredentialsDenied,
    ConfigError,
    CredentialsRefused,
    RecordRejected,
    Secret,
    ZoneNotFound,
)
from providers.builtin.azuredns import AzureDns, AzureDnsConfig
from providers.rest import HttpClient
from tests.fakes.azure import FakeAzure, arm_error, dns_error
from tests.fakes.cloud_contract import ZONE, CloudBehaviour, CloudConformance

PLACE = {"subscriptionID": FakeAzure.subscription, "resourceGroupName": FakeAzure.resource_group}
PRINCIPAL = PLACE | {
    "clientID": FakeAzure.client_id,
    "tenantID": FakeAzure.tenant,
    "clientSecretSecretRef": FakeAzure.client_secret,
}


@pytest.fixture
def cloud(bind, monkeypatch):
    for variable in ("AZURE_FEDERATED_TOKEN_FILE", "AZURE_CLIENT_ID", "AZURE_TENANT_ID"):
        monkeypatch.delenv(variable, raising=False)
    with FakeAzure(bind) as fake:
        fake.add_zone(ZONE)
        yield fake


@pytest.fixture
def open_azure(cloud, open_issuer):
    return partial(open_issuer, "azuredns", endpoints=cloud.endpoints)


@pytest.fixture
async def client(open_azure):
    return await open_azure(PRINCIPAL)


@pytest.fixture
def token_file(cloud, tmp_path, monkeypatch):
    path = tmp_path / "token"
    path.write_text(cloud.assertion)
    monkeypatch.setenv("AZURE_FEDERATED_TOKEN_FILE", str(path))
    return path


class TestPublicZone(CloudConformance):
    provider = AzureDns
    zone_type = "AzurePublicZone"

    def config(self):
        return AzureDnsConfig(
            *PLACE.values(),
            zone_type=self.zone_type,
            client_id=FakeAzure.client_id,
            tenant_id=FakeAzure.tenant,
            client_secret=Secret(FakeAzure.client_secret),
        )


class TestPrivateZone(TestPublicZone):
    zone_type = "AzurePrivateZone"

    @pytest.fixture(autouse=True)
    def _private(self, cloud, _cloud):
        cloud.zones["dnsZones"].clear()
        cloud.add_zone(ZONE, "privateDnsZones")
        self.seed = partial(cloud.seed, kind="privateDnsZones")


class TestBehaviour(CloudBehaviour):
    pass


async def test_a_sets_tags_and_multi_string_values_are_kept(cloud, client, record):
    cloud.seed(record.name, [["ours", "and more"]], 3600, metadata={"owner": "mail"})
    (before,) = cloud.zones["dnsZones"][ZONE].values()
    await client.add(ZONE, [record])
    assert cloud.bind.txt(record.name) == ["ours", "oursand more"]
    await client.remove(ZONE, [record])
    (after,) = cloud.zones["dnsZones"][ZONE].values()
    assert after["properties"] == before["properties"]


async def test_deleting_a_set_spares_a_value_added_meanwhile(cloud, client, record):
    await client.add(ZONE, [record])
    cloud.rivals.append(lambda: cloud.seed(record.name, ["ours", "theirs"], 60))
    await client.remove(ZONE, [record])
    assert cloud.bind.txt(record.name) == ["theirs"]


async def test_a_busy_set_is_waited_for_and_a_lock_is_reported(cloud, client, record):
    def refuse(refusal):
        raise refusal

    busy = dns_error(409, "Conflict", "Another operation is pending for requested object.")
    cloud.rivals.append(partial(refuse, busy))
    await client.add(ZONE, [record])
    assert cloud.bind.txt(record.name) == ["ours"]
    cloud.rivals.append(partial(refuse, arm_error(409, "ScopeLocked", "The scope is locked.")))
    with pytest.raises(RecordRejected, match="ScopeLocked"):
        await client.remove(ZONE, [record])


async def test_a_full_set_rejects_the_record(cloud, client, record):
    cloud.seed(record.name, [f"v{n}" for n in range(20)], 60)
    with pytest.raises(RecordRejected, match="at most 20"):
        await client.add(ZONE, [record])


async def test_hosted_zone_name_wins_over_the_zone_found_in_dns(cloud, open_azure, record):
    client = await open_azure(PRINCIPAL | {"hostedZoneName": "Example.Test."})
    await client.add("test", [record])
    assert cloud.bind.txt(record.name) == ["ours"]


async def test_a_name_outside_the_hosted_zone_is_rejected(open_azure, record):
    client = await open_azure(PRINCIPAL | {"hostedZoneName": "ample.test"})
    with pytest.raises(RecordRejected, match="not in the zone"):
        await client.add(ZONE, [record])


@pytest.mark.parametrize("field", PLACE)
async def test_cleanup_in_the_wrong_place_is_not_taken_for_success(open_azure, record, field):
    client = await open_azure(PRINCIPAL | {field: "other"})
    with pytest.raises(ZoneNotFound, match=field):
        await client.remove(ZONE, [record])


@pytest.mark.parametrize(
    ("environment", "login", "management", "audience"),
    [
        ("", "microsoftonline.com", "azure.com", "windows.net"),
        ("AzurePublicCloud", "microsoftonline.com", "azure.com", "windows.net"),
        ("AzureChinaCloud", "chinacloudapi.cn", "chinacloudapi.cn", "chinacloudapi.cn"),
        ("AzureUSGovernmentCloud", "microsoftonline.us", "usgovcloudapi.net", "usgovcloudapi.net"),
    ],
)
async def test_each_environment_has_its_own_hosts(
    cloud, open_issuer, record, monkeypatch, environment, login, management, audience
):
    routes = {f"login.{login}": "login", f"management.{management}": "management"}
    send = HttpClient.request

    def to_the_fake(self, method, url, **options):
        host, _, path = url.removeprefix("https://").partition("/")
        return send(self, method, f"{cloud.url}/{routes[host]}/{path}", **options)

    monkeypatch.setattr(HttpClient, "request", to_the_fake)
    cloud.audience = f"https://management.core.{audience}/"
    client = await open_issuer("azuredns", PRINCIPAL | {"environment": environment})
    await client.add(ZONE, [record])
    assert cloud.bind.txt(record.name) == ["ours"]


async def test_a_token_is_reused_until_it_is_refused(cloud, client, record):
    await client.add(ZONE, [record])
    await client.remove(ZONE, [record])
    assert len(cloud.tokens) == 1
    cloud.tokens.clear()
    with pytest.raises(CredentialsRefused):
        await client.add(ZONE, [record])
    await client.add(ZONE, [record])
    assert cloud.bind.txt(record.name) == ["ours"]


async def test_workload_identity_follows_a_rotated_token_file(
    cloud, open_azure, record, token_file, monkeypatch
):
    monkeypatch.setenv("AZURE_CLIENT_ID", cloud.workload_id)
    monkeypatch.setenv("AZURE_TENANT_ID", cloud.tenant)
    cloud.token_lifetime = 1
    client = await open_azure(PLACE, ambient=True)
    await client.add(ZONE, [record])
    cloud.tokens.clear()
    cloud.assertion = "the.next.token"
    token_file.write_text(cloud.assertion)
    await client.remove(ZONE, [record])
    assert set(cloud.tokens.values()) == {cloud.workload_id}


async def test_managed_identity_fields_win_over_the_environment(
    cloud, open_azure, record, token_file, monkeypatch
):
    monkeypatch.setenv("AZURE_CLIENT_ID", "other")
    monkeypatch.setenv("AZURE_TENANT_ID", "other")
    identity = {"clientID": cloud.workload_id, "tenantID": cloud.tenant}
    client = await open_azure(PLACE | {"managedIdentity": identity}, ambient=True)
    await client.add(ZONE, [record])
    assert list(cloud.tokens.values()) == [cloud.workload_id]


async def test_half_set_up_workload_identity_says_what_is_missing(open_azure, record, token_file):
    with pytest.raises(ConfigError, match="AZURE_CLIENT_ID"):
        await (await open_azure(PLACE, ambient=True)).add(ZONE, [record])


@pytest.mark.parametrize(
    ("identity", "who"),
    [
        (None, "system"),
        ({"clientID": FakeAzure.node_id}, FakeAzure.node_id),
        ({"resourceID": FakeAzure.node_resource_id}, FakeAzure.node_id),
    ],
)
async def test_without_a_token_file_the_nodes_identity_is_used(
    cloud, open_azure, record, identity, who
):
    client = await open_azure(PLACE | {"managedIdentity": identity}, ambient=True)
    await client.add(ZONE, [record])
    assert list(cloud.tokens.values()) == [who]


@pytest.mark.parametrize("identity", [None, {"clientID": FakeAzure.workload_id}])
async def test_the_controllers_identity_needs_permission(cloud, open_azure, token_file, identity):
    with pytest.raises(AmbientCredentialsDenied, match="--issuer-ambient-credentials"):
        await open_azure(PLACE | {"managedIdentity": identity})
    assert cloud.requests == []


async def test_a_failed_sign_in_reads_the_same_each_time(open_azure, record):
    client = await open_azure(PRINCIPAL | {"clientSecretSecretRef": "expired-secret"})
    messages = set()
    for _ in range(2):
        with pytest.raises(CredentialsRefused, match="AADSTS7000215") as caught:
            await client.add(ZONE, [record])
        messages.add(str(caught.value))
    assert len(messages) == 1


async def test_a_missing_role_is_named(cloud, client, record):
    cloud.contributors.clear()
    with pytest.raises(CredentialsRefused, match="DNS Zone Contributor"):
        await client.add(ZONE, [record])


@pytest.mark.parametrize(
    ("block", "message"),
    [
        (PLACE | {"clientID": "id"}, "clientSecretSecretRef and tenantID"),
        (PLACE | {"clientSecretSecretRef": "hidden"}, "clientID and tenantID"),
        (PRINCIPAL | {"managedIdentity": {"clientID": "id"}}, "managedIdentity cannot"),
        (PLACE | {"managedIdentity": {"clientID": "a", "resourceID": "b"}}, "resourceID"),
        (PLACE | {"managedIdentity": {"tenantID": "a/b"}}, "managedIdentity.tenantID"),
        (PRINCIPAL | {"environment": "AzureGermanCloud"}, "AzureGermanCloud closed"),
        (PRINCIPAL | {"zoneType": "Other"}, "zoneType"),
        (PRINCIPAL | {"tenantID": "a/b"}, "tenantID"),
        (PRINCIPAL | {"subscriptionID": ".."}, "subscriptionID"),
        (PRINCIPAL | {"resourceGroupName": "a?b"}, "resourceGroupName"),
        (PRINCIPAL | {"hostedZoneName": "a/b"}, "hostedZoneName"),
    ],
)
async def test_a_bad_config_names_the_field(open_azure, block, message):
    with pytest.raises(ConfigError, match=message):
        await open_azure(block, ambient=True)
