"""Slim forms of Kubernetes objects: only the fields that we read, so caches stay small."""

from datetime import datetime
from functools import lru_cache
from typing import Any

from msgspec import Struct, field, json

from solvers.model import limits

Manifest = dict[str, Any]
FIELD_MANAGER = "acme-solver"


class Slim(Struct, rename="camel", gc=False):
    pass


class OwnerReference(Slim):
    kind: str = ""
    name: str = ""
    uid: str = ""
    controller: bool = False


class FieldManager(Slim):
    manager: str = ""
    subresource: str = ""
    time: datetime | None = None


class Meta(Slim):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    creation_timestamp: datetime | None = None
    deletion_timestamp: datetime | None = None
    deletion_grace_period_seconds: int | None = None
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    finalizers: tuple[str, ...] = ()
    owner_references: tuple[OwnerReference, ...] = ()
    managed_fields: tuple[FieldManager, ...] = ()

    @property
    def controller(self) -> OwnerReference | None:
        return next((owner for owner in self.owner_references if owner.controller), None)

    @property
    def created(self) -> float:
        return self.creation_timestamp.timestamp() if self.creation_timestamp else 0.0


class Object(Slim):
    metadata: Meta = field(default_factory=Meta)


class Condition(Slim):
    type: str = ""
    status: str = ""
    reason: str = ""
    message: str = ""
    last_transition_time: datetime | None = None


def condition(conditions: tuple[Condition, ...], type_: str) -> Condition:
    """The condition of that type, or a blank one."""
    return next((found for found in conditions if found.type == type_), Condition())


class Untyped(Object):
    """For kinds whose spec we rewrite whole, or that we only look at now and then."""

    spec: dict[str, Any] = {}
    status: dict[str, Any] = {}


class ContainerState(Slim):
    reason: str = ""
    message: str = ""
    exit_code: int = 0


class ContainerStates(Slim):
    waiting: ContainerState | None = None
    terminated: ContainerState | None = None


class ContainerStatus(Slim):
    name: str = ""
    image: str = ""
    ready: bool = False
    state: ContainerStates = field(default_factory=ContainerStates)
    last_state: ContainerStates = field(default_factory=ContainerStates)


class PodStatus(Slim):
    phase: str = ""
    reason: str = ""
    message: str = ""
    conditions: tuple[Condition, ...] = ()
    init_container_statuses: tuple[ContainerStatus, ...] = ()
    container_statuses: tuple[ContainerStatus, ...] = ()


class Pod(Object):
    status: PodStatus = field(default_factory=PodStatus)


class Secret(Object):
    data: dict[str, bytes] = {}


class ConfigMap(Object):
    data: dict[str, str] = {}


class Endpoint(Struct, rename="camel", frozen=True, omit_defaults=True):
    addresses: tuple[str, ...] = ()
    conditions: dict[str, bool] = {}
    target_ref: dict[str, str] = {}
    node_name: str = ""

    @property
    def address(self) -> str:
        return self.addresses[0]

    @property
    def name(self) -> str:
        return self.target_ref.get("name", self.address)

    @property
    def ready(self) -> bool:
        return self.conditions.get("ready", True)


class EndpointSlice(Object):
    endpoints: tuple[Endpoint, ...] | None = None
    ports: list[dict[str, Any]] | None = None


class LeaseSpec(Slim):
    holder_identity: str | None = None
    lease_duration_seconds: int | None = None
    lease_transitions: int = 0
    acquire_time: str | None = None
    renew_time: datetime | None = None


class Lease(Object):
    spec: LeaseSpec = field(default_factory=LeaseSpec)


class ChallengeStatus(Slim):
    state: str = ""
    reason: str = ""
    presented: bool = False
    processing: bool = False
    presented_at: datetime | None = None
    conditions: tuple[Condition, ...] = ()


class ChallengeObject(Object):
    """A Challenge or SolverChallenge. The spec is untyped so that a bad one can be reported."""

    spec: dict[str, Any] = {}
    status: ChallengeStatus = field(default_factory=ChallengeStatus)

    def __post_init__(self) -> None:
        # An issuer's challenges all carry the same blocks, which nothing changes in place.
        for name in self.spec.keys() & {"solver", "issuerRef"}:
            if len(text := json.encode(self.spec[name])) <= limits.LARGEST_SHARED_BLOCK:
                self.spec[name] = _one_copy_of(text)


@lru_cache(maxsize=64)
def _one_copy_of(text: bytes) -> object:
    return json.decode(text)


class SecretKeyRef(Slim):
    name: str = ""
    key: str = ""


class AcmeSpec(Slim):
    server: str = ""
    private_key_secret_ref: SecretKeyRef = field(default_factory=SecretKeyRef)
    ca_bundle: str = ""
    skip_tls_verify: bool = field(default=False, name="skipTLSVerify")


class IssuerSpec(Slim):
    acme: AcmeSpec | None = None


class AcmeStatus(Slim):
    uri: str = ""
    last_private_key_hash: str = ""


class IssuerStatus(Slim):
    acme: AcmeStatus = field(default_factory=AcmeStatus)
    conditions: tuple[Condition, ...] = ()


class IssuerObject(Object):
    spec: IssuerSpec = field(default_factory=IssuerSpec)
    status: IssuerStatus = field(default_factory=IssuerStatus)
