"""On whose behalf a call is made, so that what all tenants share can be bounded for each."""

from contextvars import ContextVar

TENANT: ContextVar[str] = ContextVar("tenant", default="")
"""The challenge's namespace; empty for the process's own work."""
