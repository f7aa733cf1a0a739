"""The annotations by which a leader Lease tells the commands what its install does."""

from collections.abc import Sequence

from solvers.model import limits

SOURCES_ANNOTATION = "acme-solver.io/sources"
ONLY_REHEARSALS = "rehearsals"
"""In place of the sources, for an install that solves none of them."""
NAMESPACES_ANNOTATION = "acme-solver.io/namespaces"
DRAINING_ANNOTATION = "acme-solver.io/draining"
STANDING_DOWN_ANNOTATION = "acme-solver.io/standing-down"
STANDING_DOWN_IN_ANNOTATION = "acme-solver.io/standing-down-in"
"""The namespaces concerned; empty for too many to list."""


def standing_down_notices(namespaces: Sequence[str]) -> dict[str, str]:
    listed = namespaces if len(namespaces) <= limits.NAMESPACES_LISTED else ()
    return {
        STANDING_DOWN_ANNOTATION: str(bool(namespaces)).lower(),
        STANDING_DOWN_IN_ANNOTATION: ",".join(listed),
    }
