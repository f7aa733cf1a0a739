import pytest
from yarl import URL

from providers import ConfigError, CredentialsRefused, ProviderError, Secret
from providers.builtin.akamai import Akamai, AkamaiConfig, EdgeGrid
from tests.fakes.akamai import FakeAkamai
from tests.fakes.cloud_contract import ZONE, CloudBehaviour, CloudConformance

BLOCK = {
    "serviceConsumerDomain": FakeAkamai.domain,
    "clientTokenSecretRef": FakeAkamai.client_token,
    "clientSecretSecretRef": FakeAkamai.client_secret,
    "accessTokenSecretRef": FakeAkamai.access_token,
}


@pytest.fixture
def cloud(bind):
    with FakeAkamai(bind) as fake:
        fake.add_zone(ZONE)
        yield fake


@pytest.fixture
async def client(cloud, open_issuer):
    return await open_issuer("akamai", BLOCK, cloud.endpoints)


class TestConformance(CloudConformance):
    provider = Akamai

    def config(self):
        domain, *credentials = BLOCK.values()
        return AkamaiConfig(domain, *map(Secret, credentials))


class TestBehaviour(CloudBehaviour):
    pass


@pytest.mark.parametrize(
    ("method", "body", "signature"),
    [
        ("GET", b"", "c1ACkZY00th93W5091/M/Rbha5QnLayH594YYIt9XxE="),
        ("POST", b'{"ttl":300}', "juLw2jBd3LNUIghTDSdqyAX122TDuvahHo2wD7dbUpA="),
        ("PUT", b'{"ttl":300}', "3dMh5hz0zAHYaSerPCKFokCpn6pw42+ijNNcx3bRZvc="),
        ("DELETE", b"", "5oeblyz3NPfTEiY1KgBBszxefl7ZSbLl3RUQnxQKcpI="),
    ],
)
def test_signatures_equal_those_of_akamais_own_library(method, body, signature):
    """The expected values come from edgegrid-python."""
    url = URL(f"https://{FakeAkamai.domain}/config-dns/v2/zones/a.test/names/_b.a.test/types/TXT")
    signer = EdgeGrid("client", "secret", "access")
    assert signer.authorization(method, url, body, "20260102T03:04:05+0000", "once") == (
        "EG1-HMAC-SHA256 client_token=client;access_token=access;"
        f"timestamp=20260102T03:04:05+0000;nonce=once;signature={signature}"
    )


async def test_a_write_that_a_rival_overwrote_is_made_again(cloud, client, record):
    cloud.late_rivals.append(lambda: cloud.seed(record.name, ["theirs"], 60))
    await client.add(ZONE, [record])
    assert cloud.bind.txt(record.name) == ["ours", "theirs"]
    cloud.late_rivals.append(lambda: cloud.seed(record.name, ["ours", "theirs", "new"], 60))
    await client.remove(ZONE, [record])
    assert cloud.bind.txt(record.name) == ["new", "theirs"]


async def test_a_set_that_a_rival_deleted_first_is_created(cloud, client, record):
    cloud.seed(record.name, ["theirs"], 60)
    cloud.rivals.append(lambda: cloud.seed(record.name, [], 60))
    await client.add(ZONE, [record])
    assert cloud.bind.txt(record.name) == ["ours"]


async def test_a_rival_that_never_stops_ends_the_call(cloud, client, record, monkeypatch):
    monkeypatch.setattr("providers.limits.RACE_ATTEMPTS", 2)
    cloud.late_rivals += [lambda: cloud.seed(record.name, ["theirs"], 60)] * 5
    with pytest.raises(ProviderError, match="Another writer keeps changing"):
        await client.add(ZONE, [record])
    assert len(cloud.writes) == 2


async def test_a_wrong_secret_is_refused(cloud, open_issuer, record):
    client = await open_issuer("akamai", BLOCK | {"clientSecretSecretRef": "bad"}, cloud.endpoints)
    with pytest.raises(CredentialsRefused, match="signature does not match"):
        await client.add(ZONE, [record])


async def test_a_skewed_clock_is_not_blamed_on_the_record(cloud, client, record):
    cloud.clock_skew = 600
    with pytest.raises(CredentialsRefused, match=r"Invalid timestamp.*clock"):
        await client.add(ZONE, [record])


@pytest.mark.parametrize(
    "domain",
    [
        "",
        "localhost",
        "a.akamaiapis.net.example.test",
        "example.test/a.akamaiapis.net",
        "a.akamaiapis.net@example.test",
        "http://a.akamaiapis.net",
        "notakamaiapis.net",
    ],
)
async def test_an_issuer_can_name_only_a_host_of_akamais(open_issuer, domain):
    with pytest.raises(ConfigError, match="serviceConsumerDomain"):
        await open_issuer("akamai", BLOCK | {"serviceConsumerDomain": domain})
