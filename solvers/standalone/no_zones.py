"""What happens to TXT values when the config has no zone for them. It loads no DNS library."""

import json
import sqlite3
from collections.abc import Container

import structlog

from solvers.model.reasons import Reason
from solvers.standalone.credentials import ApiClient
from solvers.standalone.errors import Refused

log = structlog.get_logger()


def report_stranded(db: sqlite3.Connection, zones: Container[str]) -> None:
    """They stay in the store, and are removed if their zone comes back."""
    for zone, stored in db.execute("SELECT zone, entry FROM records").fetchall():
        if zone not in zones:
            entry = json.loads(stored)
            log.warning(
                "A record's zone is no longer configured. Restore it, or remove the record by hand",
                zone=zone,
                name=entry["name"],
                value=entry["value"],
            )


class NoZones:
    """Stands in for the `RecordKeeper`."""

    def __init__(self, db: sqlite3.Connection) -> None:
        report_stranded(db, ())

    def count(self) -> int:
        return 0

    async def present(
        self, client: ApiClient, name: str, value: str, peer: str, wait: bool
    ) -> None:
        client.require_record(name)
        cause = f"No configured zone holds {name}. Add a [[zones]] entry for it."
        raise Refused(422, Reason.ZONE_NOT_FOUND, cause)

    async def clean_up(self, client: ApiClient, name: str, value: str, peer: str) -> None:
        client.require_record(name)

    def remove_due(self) -> None:
        pass
