"""Cloud DNS through google-cloud-dns, against a strict fake."""

import json
import socket

import pytest

from providers import (
    AmbientCredentialsDenied,
    ConfigError,
    Context,
    CredentialsRefused,
    ProviderError,
    RecordRejected,
    Secret,
    Throttled,
    ZoneNotFound,
)
from providers.builtin.clouddns import CloudDns, CloudDnsConfig
from providers.testing import Conformance
from tests.fakes.clouddns import FakeCloudDns, FakeMetadata, private_key
from tests.lab.bind import Bind, quoted
from tests.provider_tools import ZONE, issuer_client, record, ref

WRITE, READ = "changes.create", "resourceRecordSets.list"


@pytest.fixture(autouse=True)
def ambient_key(monkeypatch, tmp_path):
    """With this variable set the library looks no further, so it never asks a metadata server."""
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(tmp_path / "key.json"))
    return tmp_path / "key.json"


@pytest.fixture(scope="module")
def bind(tmp_path_factory):
    with Bind(tmp_path_factory.mktemp("bind")) as server:
        yield server


@pytest.fixture
def google(bind):
    with FakeCloudDns(bind) as fake:
        yield fake


@pytest.fixture
def zone(google):
    return google.add_zone(ZONE)


def connect(google, key=None, **settings):
    settings = {"project": google.project, "serviceAccountSecretRef": ref("key")} | settings
    data = {"key": key or google.key_json}
    return issuer_client("clouddns", settings, data, endpoints=google.endpoints)


class TestConformance(Conformance):
    provider = CloudDns

    @pytest.fixture(autouse=True)
    def _service(self, google, zone, bind):
        self.google, self.managed, self.read, self.read_ttl = google, zone, bind.txt, bind.ttl

    def config(self):
        return CloudDnsConfig(self.google.project, Secret(self.google.key_json))

    def context(self):
        return Context(endpoints=self.google.endpoints)

    def seed(self, name, values, ttl):
        self.google.seed(self.managed, name, [quoted(value) for value in values], ttl)


async def test_foreign_values_keep_their_spelling_and_ttl(google, zone):
    one = record()
    google.seed(zone, one.name, ['"two" "strings"', "bare", r'"caf\195\169"'], ttl=300)
    google.seed(zone, one.domain, ['"v=spf1 -all"'])
    before = dict(zone.sets)
    async with connect(google) as client:
        await client.add(ZONE, [one])
        assert zone.at(one.name)["ttl"] == 300
        await client.remove(ZONE, [one])
    assert zone.sets == before


async def test_a_value_that_cert_manager_wrote_unquoted_is_recognised(google, zone):
    one = record()
    google.seed(zone, one.name, [one.value])
    async with connect(google) as client:
        await client.add(ZONE, [one])
        assert google.calls[WRITE] == 0
        await client.remove(ZONE, [one])
    assert not zone.sets


@pytest.mark.parametrize(
    ("read", "meanwhile"),
    [([], ["rival"]), (["first"], ["first", "rival"]), (["first"], [])],
    ids=["409 created", "412 changed", "404 deleted"],
)
async def test_a_write_between_the_read_and_the_change_is_not_lost(
    google, zone, bind, read, meanwhile
):
    one = record()
    if read:
        google.seed(zone, one.name, read, ttl=300)
    google.before(WRITE, lambda: google.seed(zone, one.name, meanwhile, ttl=300))
    async with connect(google) as client:
        await client.add(ZONE, [one])
    assert bind.txt(one.name) == sorted([*meanwhile, one.value])
    assert google.calls[WRITE] == 2


@pytest.mark.parametrize(("page_size", "reads"), [(100, 2), (1, 2 * (10 + 40))])
async def test_a_big_batch_lists_the_zone_while_that_is_cheaper(google, page_size, reads):
    zone = google.add_zone(ZONE, publish=False)
    for number in range(20):
        google.seed(zone, f"h{number}.{ZONE}", ["192.0.2.1"], rdtype="A")
    routed = {"name": f"geo.{ZONE}.", "type": "A", "ttl": 5, "routingPolicy": {"geo": {}}}
    zone.sets[routed["name"], "A"] = routed
    before, records = dict(zone.sets), [record() for _ in range(40)]
    google.page_size = page_size
    async with connect(google) as client:
        await client.add(ZONE, records)
        assert len(zone.sets) == len(before) + 40
        await client.remove(ZONE, records)
    assert zone.sets == before
    assert (google.calls[READ], google.calls[WRITE], google.calls["token"]) == (reads, 2, 1)


async def test_the_closest_delegated_public_zone_is_chosen_even_on_a_later_page(google):
    google.page_size = 2
    private, public = google.add_zone(ZONE, private=True), google.add_zone(ZONE)
    child = google.add_zone(f"sub.{ZONE}", publish=False)
    orphan = google.add_zone(f"orphan.{ZONE}", publish=False)
    google.seed(public, f"sub.{ZONE}", ["ns-cloud-b1.googledomains.test."], rdtype="NS")
    outer, inner = record(f"www.orphan.{ZONE}"), record(f"www.sub.{ZONE}")
    async with connect(google) as client:
        await client.add(ZONE, [outer, inner])
        await client.add(ZONE, [outer])
    assert public.at(outer.name) and child.at(inner.name) and not (private.sets or orphan.sets)
    assert google.calls["managedZones.list"] == 2


async def test_a_private_or_ambiguous_zone_is_explained_and_a_name_settles_it(google):
    google.add_zone(ZONE, private=True)
    async with connect(google) as client:
        with pytest.raises(ZoneNotFound, match="only a private zone"):
            await client.add(ZONE, [record()])
        twins = google.add_zone(ZONE), google.add_zone(ZONE)
        with pytest.raises(ZoneNotFound, match=r"several.*hostedZoneName"):
            await client.add(ZONE, [record()])
    google.denied.add("managedZones.list")
    async with connect(google, hostedZoneName=twins[1].name) as client:
        await client.add(ZONE, [record()])
    assert [len(twin.sets) for twin in twins] == [0, 1]
    async with connect(google, hostedZoneName="absent") as client:
        with pytest.raises(ZoneNotFound, match="'absent' does not exist"):
            await client.add(ZONE, [record()])


@pytest.mark.parametrize(
    ("status", "reason", "kind"),
    [
        (429, "rateLimitExceeded", Throttled),
        (403, "rateLimitExceeded", Throttled),
        (403, "quotaExceeded", RecordRejected),
        (400, "invalid", RecordRejected),
        (403, "forbidden", CredentialsRefused),
        (503, "backendError", ProviderError),
    ],
)
async def test_each_refusal_tells_the_caller_what_to_do(google, zone, status, reason, kind):
    google.fail(WRITE, status, reason)
    async with connect(google) as client:
        with pytest.raises(ProviderError) as caught:
            await client.add(ZONE, [record()])
    assert type(caught.value) is kind and "Injected fault" in str(caught.value)
    assert google.calls[WRITE] == 1 and google.url not in str(caught.value)


async def test_a_deleted_key_is_reported_and_a_revoked_token_replaced(google, zone):
    async with connect(google, google.key_file(private_key(1))) as client:
        with pytest.raises(CredentialsRefused, match="Invalid JWT Signature"):
            await client.add(ZONE, [record()])
    async with connect(google) as client:
        await client.add(ZONE, [record()])
        google.tokens.clear()
        await client.add(ZONE, [record()])
    assert len(zone.sets) == 2


@pytest.mark.parametrize(
    ("members", "complaint"),
    [
        ({"type": "external_account"}, "service_account"),
        ({"token_uri": "http://127.0.0.1:9/token"}, "token_uri"),
        ({"private_key": "not a PEM key"}, "PEM private_key"),
        ({"client_email": ""}, "client_email"),
        ({"private_key": 7}, "JSON key file"),
    ],
)
async def test_only_a_plain_service_account_key_is_taken(google, members, complaint):
    with pytest.raises(ConfigError, match=complaint):
        async with connect(google, google.key_file(**members)):
            pass
    assert not google.calls


@pytest.mark.parametrize("field", ["project", "hostedZoneName"])
async def test_a_setting_cannot_change_the_api_path(google, field):
    with pytest.raises(ConfigError, match=f"{field} must"):
        async with connect(google, **{field: "a/../b"}):
            pass


async def test_the_identity_of_the_process_is_used_only_when_allowed(google, zone, ambient_key):
    def ambient(allowed):
        context = {"endpoints": google.endpoints, "allow_ambient_credentials": allowed}
        return issuer_client("clouddns", {"project": google.project}, **context)

    async with ambient(True) as client:
        with pytest.raises(
            CredentialsRefused, match=r"no Google identity.*key\.json was not found"
        ):
            await client.add(ZONE, [record()])
        ambient_key.write_text(google.key_json)
        await client.add(ZONE, [record()])
    with pytest.raises(AmbientCredentialsDenied, match="--issuer-ambient-credentials"):
        async with ambient(False):
            pass
    assert len(zone.sets) == 1


@pytest.fixture
def proxy(monkeypatch):
    """Every request but those to 127.0.0.1 would go here. It answers none."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        for name in ("http_proxy", "https_proxy"):
            monkeypatch.setenv(name, f"http://127.0.0.1:{server.getsockname()[1]}")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


def as_the_process(google):
    context = {"endpoints": google.endpoints, "allow_ambient_credentials": True}
    return issuer_client("clouddns", {"project": google.project}, **context)


async def test_workload_identity_asks_only_for_a_token_and_not_through_the_proxy(
    google, zone, proxy, monkeypatch, tmp_path
):
    with FakeMetadata(google, "127.0.0.2") as metadata:
        monkeypatch.setenv("GCE_METADATA_HOST", metadata.url.removeprefix("http://"))
        monkeypatch.setenv("CLOUDSDK_CONFIG", str(tmp_path))
        monkeypatch.delenv("GOOGLE_APPLICATION_CREDENTIALS")
        monkeypatch.delenv("NO_GCE_CHECK", raising=False)
        metadata.fail("token", 403, "", "Permission 'iam.serviceAccounts.getAccessToken' denied")
        async with as_the_process(google) as client:
            with pytest.raises(CredentialsRefused, match="getAccessToken' denied"):
                await client.add(ZONE, [record()])
            await client.add(ZONE, [record()])
            await client.add(ZONE, [record()])
    assert (len(zone.sets), metadata.calls) == (2, {"token": 2})


async def test_a_federated_identity_looks_up_no_project(google, zone, proxy, ambient_key, tmp_path):
    (tmp_path / "token").write_text(google.federated_token)
    pool = "projects/123/locations/global/workloadIdentityPools/a/providers/b"
    members = {
        "type": "external_account",
        "audience": f"//iam.googleapis.com/{pool}",
        "subject_token_type": "urn:ietf:params:oauth:token-type:jwt",
        "token_url": google.token_url,
        "credential_source": {"file": str(tmp_path / "token")},
    }
    ambient_key.write_text(json.dumps(members))
    async with as_the_process(google) as client:
        await client.add(ZONE, [record()])
    assert len(zone.sets) == 1
