"""Amazon Route 53."""

import re
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import msgspec
from botocore import xform_name

from providers.api import (
    Capabilities,
    Config,
    Context,
    Provider,
    Secret,
    SecretOrPlain,
    TxtRecord,
)
from providers.builtin import route53_sets as sets
from providers.builtin.aws import AwsIdentity, WebIdentity, explained
from providers.builtin.hosted_zones import HostedZone, ZoneChooser, within
from providers.builtin.route53_sets import Change, RecordSet
from providers.errors import (
    ConfigError,
    CredentialsRefused,
    ProviderError,
    RecordRejected,
    ZoneNotFound,
)
from providers.races import pauses
from providers.txt_values import by_name

Planner = Callable[[Sequence[TxtRecord], Sequence[RecordSet]], list[Change]]


class ServiceAccountRef(Config):
    name: str
    audiences: tuple[str, ...] = ()


class KubernetesAuth(Config):
    service_account_ref: ServiceAccountRef


class Auth(Config):
    kubernetes: KubernetesAuth


class Route53Config(Config):
    access_key_id: SecretOrPlain | None = msgspec.field(default=None, name="accessKeyID")
    secret_access_key: Secret | None = None
    role: str = ""
    auth: Auth | None = None
    hosted_zone_id: str = msgspec.field(default="", name="hostedZoneID")
    region: str = ""

    def __post_init__(self) -> None:
        if bool(self.access_key_id) != bool(self.secret_access_key):
            raise ConfigError("Set both accessKeyID and secretAccessKey, or neither.")
        if self.access_key_id and not re.fullmatch(r"[!-~]{1,128}", self.access_key_id.reveal()):
            raise ConfigError("accessKeyID is not an access key ID.")
        if self.role and not re.fullmatch(r"arn:[-a-z]+:iam::\d+:role/[!-~]{1,600}", self.role):
            raise ConfigError("role must be an ARN such as arn:aws:iam::123456789012:role/NAME.")
        if self.auth and not self.role:
            raise ConfigError("auth.kubernetes needs role.")
        # These become part of an API path or a host name.
        account = self.auth.kubernetes.service_account_ref.name if self.auth else "none"
        if not re.fullmatch(r"[a-z0-9][-a-z0-9.]{0,252}", account):
            raise ConfigError("auth.kubernetes.serviceAccountRef.name is not a Kubernetes name.")
        if not re.fullmatch(r"((/?hostedzone/)?[A-Za-z0-9]{1,32})?", self.hosted_zone_id):
            raise ConfigError("hostedZoneID must be an ID such as Z0123456789ABCDEFGHIJ.")
        if not re.fullmatch(r"([a-z][-a-z0-9]{0,38}[a-z0-9])?", self.region):
            raise ConfigError("region must be a name such as eu-west-1.")


class Route53(Provider[Route53Config]):
    """Amazon Route 53."""

    # 250 digests by UPSERT take 22,500 of a batch's 32,000 characters.
    capabilities = Capabilities(
        batch_size=250, calls_per_second=4, ttl=10, ambient_credentials=True
    )

    def __init__(self, config: Route53Config, context: Context) -> None:
        super().__init__(config, context)
        self.identity = AwsIdentity(self._source(), config.role, config.region, context)
        self._zones = ZoneChooser(
            "Route 53", "hostedZoneID", self._list_zones, self._name_servers, context
        )
        # The caller paces calls, but one call can be many requests and hundreds of changes. The
        # account allows 10 requests (50 at once) and 100 changes (1,500) a second, to all users.
        self._requests = _Allowance(per_second=5, burst=25)
        self._changes = _Allowance(per_second=80, burst=1400)

    def add(self, zone: str, records: Sequence[TxtRecord]) -> str:
        return ",".join(self._edit(zone, records, sets.to_add))

    def remove(self, zone: str, records: Sequence[TxtRecord]) -> None:
        self._edit(zone, records, sets.to_remove)

    def in_sync(self, zone: str, change_id: str) -> bool:
        answers = (self._request("GetChange", Id=one) for one in change_id.split(","))
        return all(answer["ChangeInfo"]["Status"] == "INSYNC" for answer in answers)

    def close(self) -> None:
        self.identity.close()

    def _source(self) -> WebIdentity | tuple[Secret, Secret] | None:
        config = self.config
        if config.auth:
            if not self.context.service_account_token:
                raise ConfigError("auth.kubernetes works only in the Kubernetes controller.")
            account = config.auth.kubernetes.service_account_ref
            return WebIdentity(account.name, account.audiences or ("sts.amazonaws.com",))
        if config.access_key_id and config.secret_access_key:
            return config.access_key_id, config.secret_access_key
        return None

    def _edit(self, zone: str, records: Sequence[TxtRecord], plan: Planner) -> list[str]:
        fixed = self.config.hosted_zone_id.rpartition("/")[2]
        try:
            groups = {fixed: list(records)} if fixed else self._zones.group(zone, records)
            change_ids = [self._swap(zone_id, group, plan) for zone_id, group in groups.items()]
        except ZoneNotFound:
            self._zones.forget()
            raise
        return [change_id for change_id in change_ids if change_id]

    def _swap(self, zone_id: str, records: Sequence[TxtRecord], plan: Planner) -> str | None:
        groups = by_name(records)
        refused: tuple[list[Change], RecordRejected] | None = None
        for pause in pauses():
            time.sleep(pause)
            stored = self._read(zone_id, groups)
            changes = [c for name, group in groups.items() for c in plan(group, stored[name])]
            if not changes:
                return None
            # One error code covers a lost race and a bad change. After a race the plan differs.
            if refused and refused[0] == changes:
                raise refused[1]
            self._changes.take(sets.cost(changes))
            batch = {"Comment": "Managed by acme-solver", "Changes": changes}
            try:
                answer = self._request(
                    "ChangeResourceRecordSets", HostedZoneId=zone_id, ChangeBatch=batch
                )
                return str(answer["ChangeInfo"]["Id"]).rpartition("/")[2]
            except RecordRejected as error:
                refused = changes, error
        raise ProviderError(f"Another writer keeps changing the same records in zone {zone_id}.")

    def _read(self, zone_id: str, names: Iterable[str]) -> dict[str, list[RecordSet]]:
        """The TXT sets of each name. A page starts at a name, and may cover later ones too."""
        stored: dict[str, list[RecordSet]] = {name: [] for name in names}
        unread = sorted(stored, key=sets.position)
        resume: dict[str, str] = {}
        while unread:
            start = resume or {"StartRecordName": f"{unread[0]}.", "StartRecordType": "TXT"}
            page = self._request("ListResourceRecordSets", HostedZoneId=zone_id, **start)
            for one in page["ResourceRecordSets"]:
                found = stored.get(one["Name"].rstrip("."))
                if found is not None and one["Type"] == "TXT" and one not in found:
                    found.append(one)
            if not page.get("IsTruncated"):
                break
            following = page["NextRecordName"]
            resume = {}
            if (following.rstrip("."), page["NextRecordType"]) == (unread[0], "TXT"):
                parts = ("RecordName", "RecordType", "RecordIdentifier")
                resume = {f"Start{p}": page[f"Next{p}"] for p in parts if f"Next{p}" in page}
            else:
                unread = [n for n in unread[1:] if sets.position(n) >= sets.position(following)]
        return stored

    def _list_zones(self, apex: str) -> Iterator[HostedZone]:
        """A zone's descendants follow it in the listing."""
        start = {"DNSName": f"{apex}."}
        while True:
            page = self._request("ListHostedZonesByName", **start)
            for zone in page["HostedZones"]:
                private = zone.get("Config", {}).get("PrivateZone", False)
                yield HostedZone(zone["Id"].rpartition("/")[2], zone["Name"].rstrip("."), private)
            if not page.get("IsTruncated") or not within(page["NextDNSName"].rstrip("."), apex):
                return
            start = {"DNSName": page["NextDNSName"], "HostedZoneId": page["NextHostedZoneId"]}

    def _name_servers(self, zone_id: str, name: str) -> list[str]:
        start = {"StartRecordName": f"{name}.", "StartRecordType": "NS", "MaxItems": "1"}
        page = self._request("ListResourceRecordSets", HostedZoneId=zone_id, **start)
        return [
            record["Value"]
            for one in page["ResourceRecordSets"]
            if (one["Name"], one["Type"]) == (f"{name}.", "NS")
            for record in one["ResourceRecords"]
        ]

    def _request(self, action: str, **parameters: object) -> Any:
        self._requests.take(1)
        try:
            with explained(f"route53:{action}"):
                return getattr(self.identity.client(), xform_name(action))(**parameters)
        except CredentialsRefused:
            self.identity.forget()
            raise


class _Allowance:
    """A token bucket that makes the calling thread wait."""

    def __init__(self, per_second: float, burst: float) -> None:
        self._rate, self._burst = per_second, burst
        self._left, self._at = burst, time.monotonic()
        self._lock = threading.Lock()

    def take(self, amount: int) -> None:
        with self._lock:
            now = time.monotonic()
            self._left = min(self._burst, self._left + (now - self._at) * self._rate) - amount
            self._at = now
            wait = -self._left / self._rate
        time.sleep(max(0.0, wait))
