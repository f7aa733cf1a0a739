"""The catalogue of reason codes, shared by status, Events, metrics and `explain`.

Alerts match on these words, so a code is never renamed. Each has an entry in
docs/troubleshooting.md.
"""

from collections.abc import Sequence
from enum import StrEnum


class Reason(StrEnum):
    # Progress
    QUEUED = "Queued"
    WAITING_FOR_TURN = "WaitingForTurn"
    PRESENTING = "Presenting"
    POD_STARTING = "PodStarting"
    SETTLING = "Settling"
    VALIDATING = "Validating"
    READY = "Ready"
    VALID = "Valid"

    # The Challenge and its issuer
    INVALID_CHALLENGE = "InvalidChallenge"
    INVALID_SETTING = "InvalidSetting"
    UNKNOWN_SOLVER = "UnknownSolver"
    FIELD_IGNORED = "FieldIgnored"
    ISSUER_NOT_FOUND = "IssuerNotFound"
    ISSUER_NOT_READY = "IssuerNotReady"
    SECRET_MISSING = "SecretMissing"
    ACCOUNT_KEY_INVALID = "AccountKeyInvalid"

    # Solver objects
    QUOTA_EXCEEDED = "QuotaExceeded"
    POD_SECURITY_DENIED = "PodSecurityDenied"
    ADMISSION_DENIED = "AdmissionDenied"
    ACCESS_DENIED = "AccessDenied"
    NAME_TAKEN = "NameTaken"
    POD_UNSCHEDULABLE = "PodUnschedulable"
    IMAGE_PULL_FAILED = "ImagePullFailed"
    CONTAINER_FAILING = "ContainerFailing"
    POD_KEEPS_DYING = "PodKeepsDying"
    STUCK_TERMINATING = "StuckTerminating"
    CHANGE_REVERTED = "ChangeReverted"
    INGRESS_NOT_FOUND = "IngressNotFound"
    INGRESS_CLASS_UNKNOWN = "IngressClassUnknown"
    GATEWAY_API_MISSING = "GatewayApiMissing"
    ROUTE_NOT_ACCEPTED = "RouteNotAccepted"

    # The responder
    RESPONDER_NOT_INSTALLED = "ResponderNotInstalled"
    RESPONDER_UNAVAILABLE = "ResponderUnavailable"
    STANDING_NOT_ALLOWED = "StandingNotAllowed"
    STANDING_ROUTE_SHADOWED = "StandingRouteShadowed"

    # The HTTP self-check
    NAME_NOT_RESOLVED = "NameNotResolved"
    PORT_UNREACHABLE = "PortUnreachable"
    CONNECTION_DROPPED = "ConnectionDropped"
    BACKEND_UNREACHABLE = "BackendUnreachable"
    WRONG_ANSWER = "WrongAnswer"
    NAME_POINTS_ELSEWHERE = "NamePointsElsewhere"
    BAD_REDIRECT = "BadRedirect"
    ADDRESS_FAMILY_UNCHECKED = "AddressFamilyUnchecked"

    # DNS
    DNS_LOOKUP_FAILED = "DnsLookupFailed"
    CNAME_LOOP = "CnameLoop"
    DELEGATION_MISSING = "DelegationMissing"
    RECORD_NOT_VISIBLE = "RecordNotVisible"
    WAITING_FOR_SLOT = "WaitingForSlot"
    WILDCARD_SHADOWED = "WildcardShadowed"
    DNS_INTERCEPTED = "DnsIntercepted"
    RECORD_LEFT_BEHIND = "RecordLeftBehind"

    # DNS providers
    PROVIDER_FAILED = "ProviderFailed"
    PROVIDER_CONFIG_INVALID = "ProviderConfigInvalid"
    PROVIDER_UNAVAILABLE = "ProviderUnavailable"
    PROVIDER_NOT_ALLOWED = "ProviderNotAllowed"
    PROVIDER_THROTTLED = "ProviderThrottled"
    PROVIDER_TIMEOUT = "ProviderTimeout"
    CREDENTIALS_REFUSED = "CredentialsRefused"
    AMBIENT_CREDENTIALS_DENIED = "AmbientCredentialsDenied"
    ZONE_NOT_FOUND = "ZoneNotFound"
    RECORD_REJECTED = "RecordRejected"

    # The CA
    CA_RATE_LIMITED = "CaRateLimited"
    CA_UNAVAILABLE = "CaUnavailable"
    CA_REFUSED = "CaRefused"
    VALIDATION_FAILED = "ValidationFailed"
    AUTHORIZATION_EXPIRED = "AuthorizationExpired"

    # The install
    BOTH_CONTROLLERS_RUNNING = "BothControllersRunning"
    CHALLENGE_TYPE_DISABLED = "ChallengeTypeDisabled"
    OTHER_INSTALL = "OtherInstall"
    JOURNAL_UNREADABLE = "JournalUnreadable"
    DRAINING = "Draining"
    KUBERNETES_UNAVAILABLE = "KubernetesUnavailable"
    INTERNAL_ERROR = "InternalError"

    # Why a rehearsal could not test
    CERTIFICATE_NOT_FOUND = "CertificateNotFound"
    GAVE_WAY = "GaveWay"
    NOT_TESTABLE = "NotTestable"

    # Found by the diagnosis commands and by rehearsals, never for a challenge
    NO_CONTROLLER = "NoController"
    VERSION_UNTESTED = "VersionUntested"
    NO_MATCHING_SOLVER = "NoMatchingSolver"
    REQUEST_NOT_APPROVED = "RequestNotApproved"
    ORDER_FAILED = "OrderFailed"
    CAA_FORBIDS = "CaaForbids"

    @property
    def is_fault(self) -> bool:
        """Whether someone may have to act, as opposed to work that is under way."""
        return self not in _PROGRESS


_PROGRESS = frozenset(
    {
        Reason.QUEUED,
        Reason.WAITING_FOR_TURN,
        Reason.PRESENTING,
        Reason.POD_STARTING,
        Reason.SETTLING,
        Reason.VALIDATING,
        Reason.READY,
        Reason.VALID,
        Reason.WAITING_FOR_SLOT,
    }
)


class Fault(Exception):
    """Something failed, or can never work. Its text, `Code: message`, is the status reason.

    Each new text costs a write, so a message holds no countdown, counter or request ID.
    `retry_after` is when to look again; without it the caller's back-off applies.
    """

    def __init__(self, reason: Reason, message: str, retry_after: float | None = None) -> None:
        super().__init__(f"{reason}: {message}")
        self.reason = reason
        self.message = message
        self.retry_after = retry_after


class CheckFailed(Fault):
    """Says what the HTTP self-check met."""

    addresses: Sequence[str] = ()
    """What the name resolved to; empty if the probe went another way."""
    inconclusive = False
    """The fault may be our network's alone."""
    after_a_pass = False
    """A single request passed, so a rate limit may be what failed the many."""


def reason_of(status_text: str) -> Reason | None:
    """The code at the start of a status reason, if this release knows it."""
    try:
        return Reason(status_text.partition(":")[0])
    except ValueError:
        return None
