"""Route 53 through boto3, against a strict fake and, as a second opinion, moto."""

import os
import time

import boto3
import pytest
from botocore.utils import ContainerMetadataFetcher
from moto.server import ThreadedMotoServer

from providers import (
    AmbientCredentialsDenied,
    ConfigError,
    Context,
    CredentialsRefused,
    ProviderError,
    RecordRejected,
    Secret,
    SecretOrPlain,
    Throttled,
    ZoneNotFound,
)
from providers.builtin import aws as aws_module
from providers.builtin.route53 import Route53, Route53Config
from providers.testing import Conformance
from tests.fakes.route53 import FakeRoute53, RecordSet
from tests.fakes.service import Bucket, Refusal
from tests.fakes.sts import PARTITIONS, FakeNodeIdentity
from tests.lab.bind import Bind, quoted
from tests.provider_tools import ZONE, digest, issuer_client, record, ref
from tests.services.dns01_rig import Rig

WRITE, READ, ZONES = "ChangeResourceRecordSets", "ListResourceRecordSets", "ListHostedZonesByName"


@pytest.fixture(autouse=True)
def _no_real_aws(monkeypatch):
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG"):
        monkeypatch.setenv(name, os.devnull)


@pytest.fixture(scope="module")
def bind(tmp_path_factory):
    with Bind(tmp_path_factory.mktemp("bind")) as server:
        yield server


@pytest.fixture
def aws(bind):
    with FakeRoute53(bind) as fake:
        yield fake


@pytest.fixture
def zone(aws):
    return aws.add_zone(ZONE)


def with_keys(aws, secret=None, **settings):
    keys = {"accessKeyID": aws.access_key_id, "secretAccessKeySecretRef": ref("secret")}
    data = {"secret": secret or aws.secret_access_key}
    return issuer_client("route53", keys | settings, data, endpoints=aws.endpoints)


def without_keys(aws, settings=None, **context):
    # cert-manager stores an unset reference with an empty name.
    settings = {"secretAccessKeySecretRef": {"name": ""}} | (settings or {})
    return issuer_client("route53", settings, endpoints=aws.endpoints, **context)


class TestConformance(Conformance):
    provider = Route53

    @pytest.fixture(autouse=True)
    def _service(self, aws, zone, bind):
        self.aws, self.hosted, self.read, self.read_ttl = aws, zone, bind.txt, bind.ttl

    def config(self):
        return Route53Config(
            SecretOrPlain(self.aws.access_key_id), Secret(self.aws.secret_access_key)
        )

    def context(self):
        return Context(endpoints=self.aws.endpoints)

    def seed(self, name, values, ttl):
        self.aws.seed(self.hosted, name, map(quoted, values), ttl)


async def test_a_new_name_gets_the_shape_that_cert_manager_writes(aws, zone):
    one = record(ttl=10)
    async with with_keys(aws) as client:
        await client.add(ZONE, [one])
    value = f'"{one.value}"'
    assert zone.at(one.name) == [RecordSet(f"{one.name}.", "TXT", 10, (value,), value, True)]


@pytest.mark.parametrize("multivalue", [False, True])
async def test_the_style_values_and_ttl_already_there_are_kept(aws, zone, bind, multivalue):
    one = record()
    foreign = ['"two" "strings"', r'"caf\303\251 \"x\""']
    aws.seed(zone, one.name, foreign, ttl=300, multivalue=multivalue)
    aws.seed(zone, one.domain, ['"v=spf1 -all"'])
    before = dict(zone.sets)
    async with with_keys(aws) as client:
        await client.add(ZONE, [one])
        assert {(s.multivalue, s.ttl) for s in zone.at(one.name)} == {(multivalue, 300)}
        assert bind.txt(one.name) == sorted([one.value, "twostrings", 'café "x"'])
        await client.remove(ZONE, [one])
    assert zone.sets == before


async def test_a_value_is_removed_whatever_ttl_it_was_written_with(aws, zone):
    one = record(ttl=60)
    aws.seed(zone, one.name, [f'"{one.value}"'], ttl=10, multivalue=True)
    async with with_keys(aws) as client:
        await client.remove(ZONE, [one])
    assert not zone.sets


@pytest.mark.parametrize("first", [[], ['"first"']], ids=["on an empty name", "on a plain set"])
async def test_a_write_between_the_read_and_the_change_is_not_lost(aws, zone, bind, first):
    one = record()
    if first:
        aws.seed(zone, one.name, first)
    aws.before(WRITE, lambda: aws.seed(zone, one.name, ['"first"', '"rival"']))
    async with with_keys(aws) as client:
        await client.add(ZONE, [one])
        assert bind.txt(one.name) == sorted(["first", "rival", one.value])
        aws.before(WRITE, lambda: aws.seed(zone, one.name, ['"late"', f'"{one.value}"']))
        await client.remove(ZONE, [one])
    assert bind.txt(one.name) == ["late"]


async def test_a_refused_removal_is_not_taken_for_already_gone(aws, zone):
    one = record()
    async with with_keys(aws) as client:
        await client.add(ZONE, [one])
        aws.fail(WRITE, 400, "InvalidChangeBatch", "[The record is protected]", times=5)
        with pytest.raises(RecordRejected, match="protected"):
            await client.remove(ZONE, [one])
    assert aws.calls[WRITE] == 2


async def test_one_bad_name_rejects_the_batch_so_that_it_can_be_split(aws, zone):
    good, bad = record(), record()
    aws.seed(zone, bad.name, ["elsewhere.test."], rdtype="CNAME")
    async with with_keys(aws) as client:
        with pytest.raises(RecordRejected, match="CNAME"):
            await client.add(ZONE, [good, bad])
    assert not zone.at(good.name)


async def test_a_refusal_that_lists_its_faults_is_a_lost_race_or_a_bad_record(aws, zone, bind):
    one, aws.lists_faults = record(), True
    aws.before(WRITE, lambda: aws.seed(zone, one.name, ['"rival"']))
    async with with_keys(aws) as client:
        await client.add(ZONE, [one])
        assert bind.txt(one.name) == sorted(["rival", one.value])
        for faults, shown in [("One fault", "One fault"), ("One; another", "several faults")]:
            aws.fail(WRITE, 400, "InvalidChangeBatch", faults)
            with pytest.raises(RecordRejected, match=shown):
                await client.add(ZONE, [record()])


async def test_a_denial_reads_the_same_in_each_new_session(aws, zone):
    role = "arn:aws:sts::123456789012:assumed-role/dns"
    async with with_keys(aws) as client:
        for started in (1700000000, 1700000060):
            denial = f"User: {role}/botocore-session-{started} is not authorized"
            aws.fail(READ, 403, "AccessDenied", denial)
            with pytest.raises(CredentialsRefused, match=f"User: {role} is not authorized"):
                await client.add(ZONE, [record()])


async def test_a_value_that_no_answer_would_carry_is_refused(aws, zone):
    crowded, weighted = record(), record()
    aws.seed(zone, crowded.name, [f'"{n}"' for n in range(8)], multivalue=True)
    aws.apply(zone, [("CREATE", RecordSet(f"{weighted.name}.", "TXT", 5, ('"w"',), "w", weight=1))])
    async with with_keys(aws) as client:
        with pytest.raises(RecordRejected, match="more than 8"):
            await client.add(ZONE, [crowded])
        with pytest.raises(RecordRejected, match="routing policy"):
            await client.add(ZONE, [weighted])
    assert aws.calls[WRITE] == 0


async def test_many_values_and_awkward_text_are_all_served(aws, zone, bind):
    crowd = [record("crowd.example.test") for _ in range(12)]
    odd = record(value='é "quoted" \\ ' + "x" * 300)
    async with with_keys(aws) as client:
        await client.add(ZONE, [*crowd, odd, odd])
        assert bind.txt(crowd[0].name) == sorted(one.value for one in crowd)
        assert bind.txt(odd.name) == [odd.value]
        await client.remove(ZONE, [*crowd, odd])
    assert not zone.sets


async def test_500_names_take_four_writes_and_are_never_throttled(aws):
    zone = aws.add_zone(ZONE, publish=False)
    records = [record() for _ in range(500)]
    async with with_keys(aws) as client:
        size = client.capabilities.batch_size
        batches = [records[at : at + size] for at in range(0, 500, size)]
        for batch in batches:
            await client.add(ZONE, batch)
        assert len(zone.sets) == 500
        for batch in batches:
            await client.remove(ZONE, batch)
    assert not zone.sets
    assert (aws.calls[WRITE], aws.calls[ZONES], aws.throttled) == (4, 1, 0)
    assert aws.calls[READ] <= 6


async def test_sets_are_found_across_pages_and_far_apart(aws):
    zone = aws.add_zone(ZONE, publish=False)
    first, split, last = (record(f"{label}.{ZONE}") for label in ("a", "b", "z-z"))
    for prefix, count in (("a0", 297), ("m", 900)):
        sets = [RecordSet(f"{prefix}{n}.{ZONE}.", "A", 5, ("192.0.2.1",)) for n in range(count)]
        aws.apply(zone, [("CREATE", one) for one in sets])
    before = dict(zone.sets)
    many = [record(split.domain) for _ in range(6)]
    for ours in ([first], many, [last]):
        aws.seed(zone, ours[0].name, [f'"{one.value}"' for one in ours], multivalue=True)
    async with with_keys(aws) as client:
        await client.remove(ZONE, [last, *many, first])
    assert zone.sets == before
    assert aws.calls[READ] == 3


async def test_a_change_is_in_sync_only_when_route53_says_so(aws, zone):
    one = record()
    async with with_keys(aws) as client:
        aws.sync_seconds = 3600
        assert not await client.in_sync(ZONE, await client.add(ZONE, [one]))
        # After a restart the value is there, but it may still be pending.
        assert not await client.in_sync(ZONE, await client.add(ZONE, [one]))
        aws.sync_seconds = 0
        assert await client.in_sync(ZONE, await client.add(ZONE, [one]))


@pytest.mark.parametrize(
    ("status", "code", "kind"),
    [
        (400, "Throttling", Throttled),
        (400, "PriorRequestNotComplete", Throttled),
        (503, "ServiceUnavailable", ProviderError),
    ],
)
async def test_a_fault_costs_one_request_and_reads_the_same_each_time(
    aws, zone, status, code, kind
):
    aws.fail(WRITE, status, code, times=2)
    texts = set()
    async with with_keys(aws) as client:
        for _ in range(2):
            with pytest.raises(ProviderError, match=code) as caught:
                await client.add(ZONE, [record()])
            assert type(caught.value) is kind
            texts.add(str(caught.value))
    assert (len(texts), aws.calls[WRITE], aws.calls[ZONES]) == (1, 2, 1)


async def test_requests_are_paced_however_fast_the_calls_come(aws, zone):
    aws.requests = Bucket(per_second=6, burst=26)
    async with with_keys(aws) as client:
        change_id = await client.add(ZONE, [record()])
        for _ in range(29):
            await client.in_sync(ZONE, change_id)
    assert aws.throttled == 0


async def test_the_closest_public_zone_is_chosen_even_on_a_later_page(aws):
    private, public = aws.add_zone(ZONE, private=True), aws.add_zone(ZONE)
    for number in range(120):
        aws.add_zone(f"a{number}.{ZONE}", publish=False)
    aws.add_zone(f"sub.{ZONE}", private=True)
    child = aws.add_zone(f"sub.{ZONE}", publish=False)
    aws.seed(public, f"sub.{ZONE}", ["ns-1.awsdns.test."], rdtype="NS")
    outer, inner = record(f"notsub.{ZONE}"), record(f"www.sub.{ZONE}")
    async with with_keys(aws) as client:
        assert await client.in_sync(ZONE, await client.add(ZONE, [outer, inner]))
    assert public.at(outer.name) and child.at(inner.name)
    assert (len(public.sets), len(private.sets), aws.calls[ZONES]) == (2, 0, 2)


async def test_a_child_zone_counts_only_once_its_parent_delegates_to_it(aws, zone):
    children = [aws.add_zone(f"sub.{ZONE}", publish=False) for _ in range(2)]
    for child in children:
        aws.seed(child, f"sub.{ZONE}", [f"{child.id}.awsdns.test."], rdtype="NS")
    before, after = record(f"a.sub.{ZONE}"), record(f"b.sub.{ZONE}")
    async with with_keys(aws) as client:
        await client.add(ZONE, [before])
    aws.seed(zone, f"sub.{ZONE}", [f"{children[1].id.lower()}.awsdns.test"], rdtype="NS")
    async with with_keys(aws) as client:
        await client.add(ZONE, [after])
    held = [[bool(z.at(one.name)) for z in (zone, *children)] for one in (before, after)]
    assert held == [[True, False, False], [False, False, True]]


async def test_of_two_public_zones_of_one_name_the_one_in_dns_is_chosen(aws, bind):
    stale, live = aws.add_zone(ZONE, publish=False), aws.add_zone(ZONE)
    aws.seed(stale, ZONE, ["ns-1.awsdns.test."], rdtype="NS")
    aws.seed(live, ZONE, [each.to_text() for each in bind.rrset(ZONE, "NS")], rdtype="NS")
    keys = {"accessKeyID": aws.access_key_id, "secretAccessKeySecretRef": ref("secret")}
    async with Rig(bind) as rig:
        in_dns = rig.engine.name_server_lookup(rig.settings())
        context = {"endpoints": aws.endpoints, "name_servers": in_dns}
        secret = {"secret": aws.secret_access_key}
        async with issuer_client("route53", keys, secret, **context) as client:
            await client.add(ZONE, [one := record()])
    assert bind.txt(one.name) == [one.value]


async def test_any_error_of_aws_and_an_empty_key_keep_their_cause(aws, zone):
    aws.fail(READ, 403, "OptInRequired", "The access key needs a subscription for the service")
    async with with_keys(aws) as client:
        with pytest.raises(ProviderError, match=r"OptInRequired\): The access key needs a subscr"):
            await client.add(ZONE, [record()])
    settings = {"accessKeyIDSecretRef": ref("id"), "secretAccessKeySecretRef": ref("key")}
    with pytest.raises(ConfigError, match="key id of Secret credentials is empty"):
        async with issuer_client("route53", settings, {"id": "", "key": ""}):
            pass


async def test_a_private_child_does_not_hide_the_public_parent(aws, zone):
    aws.add_zone(f"corp.{ZONE}", private=True)
    one = record(f"app.corp.{ZONE}")
    async with with_keys(aws) as client:
        await client.add(f"corp.{ZONE}", [one])
        with pytest.raises(ZoneNotFound, match="no public zone"):
            await client.add(f"elsewhere.{ZONE}", [record(f"app.elsewhere.{ZONE}")])
    assert [s.name for s in zone.sets.values()] == [f"{one.name}."]


async def test_a_private_or_ambiguous_zone_is_explained_and_an_id_settles_it(aws):
    aws.add_zone(ZONE, private=True)
    async with with_keys(aws) as client:
        with pytest.raises(ZoneNotFound, match="only a private zone"):
            await client.add(ZONE, [record()])
        twins = aws.add_zone(ZONE), aws.add_zone(ZONE)
        with pytest.raises(ZoneNotFound, match=f"{twins[0].id}, {twins[1].id}.*hostedZoneID"):
            await client.add(ZONE, [record()])
    aws.user.denied.add(ZONES)
    async with with_keys(aws, hostedZoneID=f"/hostedzone/{twins[1].id}") as client:
        await client.add(ZONE, [record()])
    assert [len(twin.sets) for twin in twins] == [0, 1]


async def test_a_recreated_zone_is_found_again(aws, zone):
    async with with_keys(aws) as client:
        await client.add(ZONE, [record()])
        successor = aws.add_zone(ZONE)
        del aws.zones[zone.id]
        with pytest.raises(ZoneNotFound, match=zone.id):
            await client.add(ZONE, [record()])
        await client.add(ZONE, [record()])
    assert len(successor.sets) == 1


async def test_refused_credentials_name_the_cause_and_no_secret(aws, zone):
    wrong = digest()
    async with with_keys(aws, secret=wrong) as client:
        with pytest.raises(CredentialsRefused, match="secret access key does not match") as caught:
            await client.add(ZONE, [record()])
    assert wrong not in str(caught.value) and "canonical" not in str(caught.value)
    aws.user.denied.add(READ)
    async with with_keys(aws) as client:
        with pytest.raises(CredentialsRefused, match=f"Grant route53:{READ}"):
            await client.add(ZONE, [record()])


async def test_a_role_is_assumed_once_and_renewed_in_time(aws, zone, monkeypatch):
    role = aws.iam.add_role("dns")
    aws.user.denied.add(WRITE)
    async with with_keys(aws, role=role) as client:
        await client.add(ZONE, [record()])
        await client.add(ZONE, [record()])
        assert aws.calls["AssumeRole"] == 1
        later = time.time() + 3601
        with monkeypatch.context() as patch:
            patch.setattr(aws_module, "time", type("Later", (), {"time": lambda: later}))
            aws.iam.expire_sessions()
            await client.add(ZONE, [record()])
        aws.iam.expire_sessions()
        with pytest.raises(CredentialsRefused, match="expired"):
            await client.add(ZONE, [record()])
        await client.add(ZONE, [record()])
    assert (aws.calls["AssumeRole"], len(zone.sets)) == (3, 4)


async def test_a_service_account_token_needs_no_ambient_permission(aws, zone):
    role = aws.iam.add_role("dns", trusts_token="dns:sts.amazonaws.com".__eq__)

    def connect(**account):
        settings = {"role": role, "auth": {"kubernetes": {"serviceAccountRef": account}}}
        return without_keys(aws, settings, service_account_token=lambda n, a: ":".join([n, *a]))

    async with connect(name="dns") as client:
        await client.add(ZONE, [record()])
    assert {arn for arn, _, _ in aws.iam.signed} == {role}
    async with connect(name="dns", audiences=["other"]) as client:
        with pytest.raises(CredentialsRefused, match="ServiceAccount dns with audience other"):
            await client.add(ZONE, [record()])


@pytest.fixture
def ambient(aws, monkeypatch):
    user = aws.iam.add_user("controller")
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", user.key_id)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", user.secret)
    return user


async def test_a_namespaced_issuer_never_gets_the_identity_of_the_process(aws, zone, ambient):
    for settings in ({}, {"role": aws.iam.add_role("dns")}):
        with pytest.raises(AmbientCredentialsDenied, match="--issuer-ambient-credentials"):
            async with without_keys(aws, settings):
                pass
    async with with_keys(aws) as client:
        await client.add(ZONE, [record()])
    assert {arn for arn, _, _ in aws.iam.signed} == {aws.user.arn}


@pytest.mark.parametrize(
    ("keys", "spec", "environment", "expected"),
    [
        (False, "eu-west-1", None, "eu-west-1"),
        (False, "eu-west-1", "AWS_REGION", "ap-south-1"),
        (False, "", "AWS_DEFAULT_REGION", "ap-south-1"),
        (False, "", None, "us-east-1"),
        (True, "eu-west-1", "AWS_REGION", "eu-west-1"),
        (True, "", "AWS_REGION", "ap-south-1"),
        (True, "", None, "us-east-1"),
    ],
)
async def test_sts_always_has_a_region(
    aws, zone, ambient, monkeypatch, keys, spec, environment, expected
):
    if environment:
        monkeypatch.setenv(environment, "ap-south-1")
    settings = {"role": aws.iam.add_role("dns"), "region": spec}
    own = without_keys(aws, settings, allow_ambient_credentials=True)
    async with with_keys(aws, **settings) if keys else own as client:
        await client.add(ZONE, [record()])
    assert aws.iam.signed[0] == ((aws.user if keys else ambient).arn, "sts", expected)


@pytest.mark.parametrize("partition", PARTITIONS)
async def test_without_a_region_a_role_is_assumed_in_its_own_partition(aws, zone, partition):
    aws.iam.partition = partition
    async with with_keys(aws, role=aws.iam.add_role("dns")) as client:
        await client.add(ZONE, [record()])
    home = PARTITIONS[partition]["outputs"]["implicitGlobalRegion"]
    assert aws.iam.signed[0] == (aws.user.arn, "sts", home)


async def test_the_process_may_get_its_web_identity_late(aws, zone, monkeypatch, tmp_path):
    async with without_keys(aws, allow_ambient_credentials=True) as client:
        with pytest.raises(CredentialsRefused, match="no AWS identity"):
            await client.add(ZONE, [record()])
        (tmp_path / "token").write_text("projected")
        monkeypatch.setenv("AWS_ENDPOINT_URL_STS", aws.url)
        monkeypatch.setenv("AWS_WEB_IDENTITY_TOKEN_FILE", str(tmp_path / "token"))
        monkeypatch.setenv("AWS_ROLE_ARN", aws.iam.add_role("wrong"))
        with pytest.raises(CredentialsRefused, match=r"AssumeRoleWithWebIdentity.*trust policy"):
            await client.add(ZONE, [record()])
        role = aws.iam.add_role("pod", trusts_token="projected".__eq__)
        monkeypatch.setenv("AWS_ROLE_ARN", role)
        await client.add(ZONE, [record()])
    assert {arn for arn, _, _ in aws.iam.signed} == {role}


@pytest.fixture
def irsa(aws, monkeypatch, tmp_path):
    (tmp_path / "token").write_text("projected")
    role = aws.iam.add_role("pod", trusts_token="projected".__eq__)
    monkeypatch.setenv("AWS_ENDPOINT_URL_STS", aws.url)
    monkeypatch.setenv("AWS_WEB_IDENTITY_TOKEN_FILE", str(tmp_path / "token"))
    monkeypatch.setenv("AWS_ROLE_ARN", role)
    return role


@pytest.fixture
def proxy(monkeypatch):
    """Exempt is all of loopback, but in a way that only Go reads. The proxy knows no identity."""
    with FakeRoute53() as fake:
        for name in ("http_proxy", "HTTP_PROXY"):
            monkeypatch.setenv(name, fake.url)
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.setenv(name, "127.0.0.0/8")
        yield fake


async def test_irsa_follows_our_rules_for_proxies(aws, zone, irsa, proxy, monkeypatch):
    async with without_keys(aws, allow_ambient_credentials=True) as client:
        await client.add(ZONE, [record()])
    assert not proxy.calls
    proxy.iam = aws.iam
    monkeypatch.setenv("AWS_ENDPOINT_URL_STS", "http://sts.invalid")
    async with without_keys(aws, allow_ambient_credentials=True) as client:
        await client.add(ZONE, [record()])
    assert proxy.calls == {"AssumeRoleWithWebIdentity": 1}
    assert {arn for arn, _, _ in aws.iam.signed} == {irsa}


async def test_irsa_leaves_retries_to_the_caller(aws, zone, irsa):
    aws.fail("AssumeRoleWithWebIdentity", 400, "Throttling", "Rate exceeded")
    async with without_keys(aws, allow_ambient_credentials=True) as client:
        with pytest.raises(Throttled, match="Rate exceeded"):
            await client.add(ZONE, [record()])
        await client.add(ZONE, [record()])


@pytest.fixture
def node(aws):
    with FakeNodeIdentity(aws.iam, ROLE, "127.0.0.2") as fake:
        yield fake


async def test_an_instance_profile_never_comes_through_the_proxy(
    aws, zone, node, proxy, monkeypatch
):
    monkeypatch.setenv("AWS_EC2_METADATA_SERVICE_ENDPOINT", node.url)
    monkeypatch.delenv("AWS_EC2_METADATA_DISABLED")
    async with without_keys(aws, allow_ambient_credentials=True) as client:
        await client.add(ZONE, [record()])
    assert {arn for arn, _, _ in aws.iam.signed} == {ROLE}


async def test_pod_identity_passes_the_proxy_by_and_its_refusal_is_quoted(
    aws, zone, node, proxy, monkeypatch, tmp_path
):
    monkeypatch.setattr(ContainerMetadataFetcher, "SLEEP_TIME", 0)
    monkeypatch.setenv("AWS_CONTAINER_CREDENTIALS_FULL_URI", f"{node.url}/v1/credentials")
    monkeypatch.setenv("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE", str(token := tmp_path / "token"))
    token.write_text("stale")
    async with without_keys(aws, allow_ambient_credentials=True) as client:
        with pytest.raises(ProviderError, match=r"cannot be parsed.*Pod Identity"):
            await client.add(ZONE, [record()])
        token.write_text(node.pod_token)
        await client.add(ZONE, [record()])
    assert {arn for arn, _, _ in aws.iam.signed} == {ROLE}


ROLE = "arn:aws:iam::123456789012:role/dns"


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ({"accessKeyID": "AKIA1"}, "both accessKeyID and secretAccessKey"),
        ({"role": "dns"}, "role must be an ARN"),
        ({"region": "x.example.test/"}, "region must"),
        ({"hostedZoneID": "../change/1"}, "hostedZoneID must"),
        ({"auth": {"kubernetes": {"serviceAccountRef": {"name": "a"}}}}, "needs role"),
        ({"role": ROLE, "auth": {"kubernetes": {"serviceAccountRef": {"name": "../a"}}}}, "name"),
        ({"role": ROLE, "auth": {"kubernetes": {"serviceAccountRef": {"name": "a"}}}}, "only in"),
    ],
)
async def test_a_bad_setting_is_named(aws, settings, complaint):
    with pytest.raises(ConfigError, match=complaint):
        async with without_keys(aws, settings):
            pass


def txt(values, name=f"x.{ZONE}.", **more):
    return RecordSet(name, "TXT", more.pop("ttl", 300), tuple(values), **more)


REFUSED_BY_THE_FAKE = {
    "stale delete": [("DELETE", txt(['"other"']))],
    "delete with another ttl": [("DELETE", txt(['"held"'], ttl=1))],
    "create over a set": [("CREATE", txt(['"new"']))],
    "mixed styles": [("CREATE", txt(['"new"'], identifier="a", multivalue=True))],
    "unquoted": [("UPSERT", txt(["bare"]))],
    "long string": [("UPSERT", txt([f'"{"x" * 256}"']))],
    "too many characters": [("UPSERT", txt(f'"{digest()}"' for _ in range(356)))],
    "second change outside": [("UPSERT", txt(['"a"'])), ("UPSERT", txt(['"a"'], f"bad{ZONE}."))],
}


@pytest.mark.parametrize("changes", REFUSED_BY_THE_FAKE.values(), ids=list(REFUSED_BY_THE_FAKE))
def test_the_fake_refuses_whole_batches_as_documented(aws, changes):
    zone = aws.add_zone(ZONE, publish=False)
    aws.seed(zone, f"x.{ZONE}", ['"held"'])
    with pytest.raises(Refusal) as caught:
        aws.apply(zone, changes)
    assert caught.value.code == "InvalidChangeBatch"
    assert list(zone.sets.values()) == [txt(['"held"'])]


async def test_moto_agrees_on_the_plain_path():
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    try:
        url = f"http://127.0.0.1:{server.get_host_and_port()[1]}"
        sdk = boto3.Session("id", "secret", None, "us-east-1").client("route53", endpoint_url=url)
        zone_id = sdk.create_hosted_zone(Name=ZONE, CallerReference="test")["HostedZone"]["Id"]

        def values():
            sets = sdk.list_resource_record_sets(HostedZoneId=zone_id)["ResourceRecordSets"]
            return {r["Value"] for s in sets if s["Type"] == "TXT" for r in s["ResourceRecords"]}

        records = [record(ZONE), record(ZONE), record()]
        settings = {"accessKeyID": "id", "secretAccessKeySecretRef": ref("k"), "role": ROLE}
        endpoints = {"route53": url, "sts": url}
        async with issuer_client("route53", settings, {"k": "secret"}, endpoints=endpoints) as one:
            assert await one.in_sync(ZONE, await one.add(ZONE, records))
            assert values() == {f'"{r.value}"' for r in records}
            await one.remove(ZONE, records[1:])
            assert values() == {f'"{records[0].value}"'}
    finally:
        server.stop()
