"""Google Cloud DNS."""

import re
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from typing import Any

import dns.exception
import dns.rdata
import msgspec
import requests
from dns.rdataclass import IN
from dns.rdatatype import TXT
from dns.rdtypes.ANY.TXT import TXT as TxtData
from google.api_core import exceptions as api_errors
from google.auth import exceptions as auth_errors
from google.auth.transport.requests import AuthorizedSession, Request
from google.cloud.dns import Client  # type: ignore[import-untyped]
from google.oauth2 import service_account

from providers.api import Capabilities, Config, Context, Provider, Secret, TxtRecord
from providers.builtin.google_identity import ambient_credentials
from providers.builtin.hosted_zones import HostedZone, ZoneChooser
from providers.errors import (
    AmbientCredentialsDenied,
    ConfigError,
    CredentialsRefused,
    ProviderError,
    ProviderTimeout,
    RecordRejected,
    Throttled,
    ZoneNotFound,
)
from providers.net.proxies import proxy_for
from providers.races import pauses
from providers.redact import excerpt
from providers.txt_values import by_name, strings
from providers.unreachable import unreachable

_TOKEN_URIS = (
    "https://oauth2.googleapis.com/token",
    "https://accounts.google.com/o/oauth2/token",
    "https://www.googleapis.com/oauth2/v4/token",
)
_TIMEOUT_SECONDS = 15
# Listing a zone pays while a page saves this many reads of single names.
_NAMES_PER_PAGE = 4

Json = dict[str, Any]
Merge = Callable[[list[str], Sequence[TxtRecord]], list[str]]


class CloudDnsConfig(Config):
    project: str
    service_account: Secret | None = None
    hosted_zone_name: str = ""

    def __post_init__(self) -> None:
        # Both become part of an API path.
        if not re.fullmatch(r"[a-z0-9][-a-z0-9.:]{0,126}", self.project):
            raise ConfigError("project must be a project's ID or number.")
        if not re.fullmatch(r"[-a-z0-9]{0,63}", self.hosted_zone_name):
            raise ConfigError(
                "hostedZoneName must be a managed zone's name, such as example-com, "
                "and not its DNS name."
            )


class _KeyFile(msgspec.Struct):
    """The only members that reach the library. Others can name a URL, a file or a command."""

    type: str = ""
    client_email: str = ""
    private_key: str = ""
    private_key_id: str | None = None
    token_uri: str = _TOKEN_URIS[0]


class CloudDns(Provider[CloudDnsConfig]):
    """Google Cloud DNS."""

    # A change's `done` does not say that every site has it, so there is no `in_sync`.
    capabilities = Capabilities(
        batch_size=200, calls_per_second=4, settle_seconds=20, ambient_credentials=True
    )

    def __init__(self, config: CloudDnsConfig, context: Context) -> None:
        super().__init__(config, context)
        self._credentials = None
        if config.service_account:
            self._credentials = _from_key(config.service_account, context)
        elif not context.allow_ambient_credentials:
            raise AmbientCredentialsDenied(
                "cloudDNS has no key, and this issuer may not use the controller's Google "
                "identity. Set serviceAccountSecretRef; or use a ClusterIssuer, or run with "
                "--issuer-ambient-credentials."
            )
        self._zones = ZoneChooser(
            "Cloud DNS", "hostedZoneName", self._list_zones, self._name_servers, context
        )

    def add(self, zone: str, records: Sequence[TxtRecord]) -> None:
        self._edit(zone, records, _with)

    def remove(self, zone: str, records: Sequence[TxtRecord]) -> None:
        self._edit(zone, records, _without)

    def _edit(self, zone: str, records: Sequence[TxtRecord], merge: Merge) -> None:
        fixed = self.config.hosted_zone_name
        try:
            groups = {fixed: list(records)} if fixed else self._zones.group(zone, records)
            for name, group in groups.items():
                with self._connect() as client:
                    _swap(client.zone(name), by_name(group), merge)
        except ZoneNotFound:
            self._zones.forget()
            raise

    def _list_zones(self, apex: str) -> list[HostedZone]:
        with self._connect() as client:
            return [
                HostedZone(z["name"], z["dnsName"].rstrip("."), z.get("visibility") == "private")
                for z in _raw(client.list_zones())
            ]

    def _name_servers(self, zone: str, name: str) -> list[str]:
        with self._connect() as client:
            listing = client.zone(zone).list_resource_record_sets()
            return [
                host for one in _raw(listing, name=f"{name}.", type="NS") for host in one["rrdatas"]
            ]

    @contextmanager
    def _connect(self) -> Iterator[Any]:
        """A client for one thread, since the library does not promise that one can be shared."""
        try:
            if self._credentials is None:
                self._credentials = ambient_credentials(Client.SCOPE)
            options = {"api_endpoint": self.context.endpoints.get("clouddns", "").rstrip("/")}
            with _Session(self._credentials) as session:
                yield Client(self.config.project, self._credentials, session, None, options)
        except api_errors.GoogleAPICallError as error:
            raise _refusal(error) from None
        except auth_errors.DefaultCredentialsError as error:
            cause = f" ({excerpt(str(error.args[0]))})" if error.args else ""
            raise CredentialsRefused(
                f"This process has no Google identity{cause}. Set up Workload Identity for its "
                "ServiceAccount, or give a service account's key."
            ) from None
        except (auth_errors.RefreshError, auth_errors.OAuthError) as error:
            raise (ProviderError if error.retryable else CredentialsRefused)(
                f"Google gave no access token: {excerpt(str(error.args[0]))}. "
                "Check that the service account, and its key or binding, still exist."
            ) from None
        except requests.ReadTimeout:
            raise ProviderTimeout("Cloud DNS did not answer in time.") from None
        except (requests.RequestException, auth_errors.TransportError) as error:
            raise unreachable("Google", error, "REQUESTS_CA_BUNDLE") from None


class _ByOurProxyRules(requests.adapters.HTTPAdapter):
    def send(self, request: requests.PreparedRequest, *arguments: Any, **settings: Any) -> Any:
        settings["proxies"] = {"all": proxy} if (proxy := proxy_for(request.url or "")) else {}
        return super().send(request, *arguments, **settings)


class _Session(AuthorizedSession):
    def __init__(self, credentials: Any) -> None:
        for_tokens = requests.Session()
        super().__init__(credentials, auth_request=Request(for_tokens))  # type: ignore[no-untyped-call]
        for scheme in ("http://", "https://"):
            self.mount(scheme, _ByOurProxyRules())
            for_tokens.mount(scheme, _ByOurProxyRules())

    def request(self, *arguments: Any, **settings: Any) -> Any:
        """The library's fixed minute would outlast the caller's deadline."""
        settings["timeout"] = _TIMEOUT_SECONDS
        return super().request(*arguments, **settings)  # type: ignore[no-untyped-call]


def _swap(zone: Any, groups: dict[str, list[TxtRecord]], merge: Merge) -> None:
    """A deletion must equal the stored set, so a change fails if someone wrote since the read."""
    for pause in pauses():
        time.sleep(pause)
        stored = _read(zone, groups)
        change = zone.changes()
        for name, records in groups.items():
            old = stored.get(name, {})
            held, ttl = old.get("rrdatas", []), old.get("ttl", records[0].ttl)
            if (wanted := merge(held, records)) == held:
                continue
            if "routingPolicy" in old:
                raise RecordRejected(
                    f"{name} has a TXT record with a routing policy. Remove it, or delegate the "
                    "name with a CNAME."
                )
            if held:
                change.delete_record_set(zone.resource_record_set(f"{name}.", "TXT", ttl, held))
            if wanted:
                change.add_record_set(zone.resource_record_set(f"{name}.", "TXT", ttl, wanted))
        try:
            if change.additions or change.deletions:
                change.create()
            return
        except (api_errors.Conflict, api_errors.PreconditionFailed, api_errors.NotFound):
            # If it was the zone that went, the next read says so.
            continue
    raise ProviderError(f"Another writer keeps changing the same records in zone {zone.name}.")


def _read(zone: Any, names: Collection[str]) -> dict[str, Json]:
    found: list[Json] = []
    listing = _raw(zone.list_resource_record_sets())
    for page in islice(listing.pages, len(names) // _NAMES_PER_PAGE):
        found += page
    if listing.page_number == 0 or listing.next_page_token:
        found = [
            one
            for name in names
            for one in _raw(zone.list_resource_record_sets(), name=f"{name}.", type="TXT")
        ]
    return {one["name"].lower().rstrip("."): one for one in found if one["type"] == "TXT"}


def _raw(listing: Any, **filters: str) -> Any:
    """The library's objects lack a zone's visibility, and fail on a set with a routing policy."""
    listing.item_to_value = lambda _listing, item: item
    listing.extra_params.update(filters)
    return listing


def _with(held: list[str], records: Sequence[TxtRecord]) -> list[str]:
    present = set(map(_text, held))
    absent = (record.value for record in records if record.value.encode() not in present)
    return held + [TxtData(IN, TXT, strings(value)).to_text() for value in absent]


def _without(held: list[str], records: Sequence[TxtRecord]) -> list[str]:
    ours = {record.value.encode() for record in records}
    return [data for data in held if _text(data) not in ours]


def _text(data: str) -> bytes | None:
    """What a stored value says, whether or not its writer quoted it."""
    try:
        parsed = dns.rdata.from_text(IN, TXT, data)
    except dns.exception.DNSException:
        return None
    return b"".join(parsed.strings) if isinstance(parsed, TxtData) else None


def _from_key(key: Secret, context: Context) -> Any:
    try:
        file = msgspec.json.decode(key.reveal(), type=_KeyFile)
    except (ValueError, msgspec.DecodeError, RecursionError):
        raise ConfigError("serviceAccount must be a service account's JSON key file.") from None
    if file.type != "service_account":
        raise ConfigError('serviceAccount must be a key file with "type": "service_account".')
    allowed = context.endpoints.get("google-token")
    if file.token_uri not in (*_TOKEN_URIS, allowed):
        raise ConfigError(f"serviceAccount: the key's token_uri must be {_TOKEN_URIS[0]}.")
    info = msgspec.structs.asdict(file) | {"token_uri": allowed or _TOKEN_URIS[0]}
    try:
        if file.client_email:
            return service_account.Credentials.from_service_account_info(  # type: ignore[no-untyped-call]
                info, scopes=Client.SCOPE
            )
    except (ValueError, TypeError):
        pass
    raise ConfigError("serviceAccount: the key needs a client_email and a PEM private_key.")


def _refusal(error: api_errors.GoogleAPICallError) -> ProviderError:
    reasons = {item.get("reason") for item in error.errors if isinstance(item, dict)}
    # The library puts the request's URL, with its page token, before the service's message.
    detail = excerpt(re.sub(r"^[A-Z]+ \S+: ", "", str(error.message)))
    answered = f"Cloud DNS answered HTTP {error.code}"
    if error.code == 429 or reasons & {"rateLimitExceeded", "userRateLimitExceeded"}:
        return Throttled(f"Cloud DNS asked for fewer calls: {detail}.")
    if error.code in (400, 413) or "quotaExceeded" in reasons:
        return RecordRejected(f"{answered}: {detail}.")
    if error.code in (401, 403):
        return CredentialsRefused(
            f"{answered}: {detail}. The identity needs dns.managedZones.list, dns.changes.create "
            "and dns.resourceRecordSets.* in the project."
        )
    if error.code == 404:
        return ZoneNotFound(f"{answered}: {detail}. Check project and hostedZoneName.")
    return ProviderError(f"{answered}: {detail}.")
