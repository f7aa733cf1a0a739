"""The annotations by which a leader Lease tells the commands what its install does."""

SOURCES_ANNOTATION = "acme-solver.io/sources"
NAMESPACES_ANNOTATION = "acme-solver.io/namespaces"
STANDING_DOWN_ANNOTATION = "acme-solver.io/standing-down"
