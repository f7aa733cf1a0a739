"""What the CA says of a challenge, and how a call to it fails."""

from dataclasses import dataclass

from solvers.model.challenge import Verdict
from solvers.model.reasons import Fault


@dataclass(frozen=True, slots=True)
class Authorization:
    """An authorization, as it concerns one of its challenges."""

    outcome: Verdict | None
    words: str = ""
    """The CA's reason for an outcome other than valid."""
    listed: bool = True
    started: bool = False
    """Whether the CA says that it is validating. Not every CA does."""
    miss: str = ""
    """What went wrong in a try that did not end the authorization."""
    awaits_retry: bool = False
    """Whether the CA will try again only when asked (RFC 8555, section 8.2)."""
    given_up: bool = False
    """Whether our challenge is invalid. step-ca leaves the authorization pending even so."""
    lifetime_left: float | None = None
    retry_after: float | None = None


class CaError(Fault):
    """Never final: only the authorization's own status ends a challenge."""

    may_have_landed = False
    """For an accept: the CA may be validating all the same."""
    disowned = False
    """The CA itself says that this account may not do this."""
    missing = False
    """The CA does not find the authorization. Let's Encrypt says so of a new one at times."""
