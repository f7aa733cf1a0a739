"""Accounts as acme-dns keeps them: in its clients' files, and in its own SQLite database."""

import json
import re
import sqlite3
import time
from contextlib import closing
from pathlib import Path

from solvers.model import name_patterns
from solvers.model.text import printable
from solvers.standalone import identifiers, values
from solvers.standalone.errors import SetupError
from solvers.standalone.store import ClientRow
from solvers.standalone.store.sqlite import connect_to_file

# acme-dns uses cost 10. One far above that would hold up every other account's first use.
_is_bcrypt = re.compile(r"\$2[aby]\$(0[4-9]|1[0-4])\$[./A-Za-z0-9]{53}").fullmatch
_ACCOUNTS = """SELECT CAST(Username AS TEXT), CAST(Password AS TEXT), CAST(Subdomain AS TEXT),
    CAST(AllowFrom AS TEXT) FROM records"""


def account(username: str, password: str, fulldomain: str) -> dict[str, object]:
    """As in the reply to a registration, and in the accounts file of lego and cert-manager."""
    names = {"fulldomain": fulldomain, "subdomain": fulldomain.partition(".")[0]}
    return {"username": username, "password": password, **names}


def read_accounts(path: Path, zone: str) -> list[ClientRow]:
    """Clients with the same names and passwords. The file is only read."""
    try:
        with closing(connect_to_file(path, "ro")) as db:
            rows = db.execute(_ACCOUNTS).fetchall()
    except sqlite3.Error as error:
        cause = printable(str(error), 120)
        raise SetupError(f"Cannot read {path} as acme-dns's SQLite database: {cause}.") from None
    accounts = []
    for row in rows:
        username, hashed, subdomain, allow_from = (column or "" for column in row)
        try:
            if not _is_bcrypt(hashed):
                raise ValueError("its password is not a bcrypt hash")
            name = identifiers.client_name(username.lower())
            target = name_patterns.dns_name(f"{subdomain}.{zone}")
            networks = values.networks(json.loads(allow_from or "[]") or ())
        except (ValueError, RecursionError) as error:
            raise SetupError(
                f"{path}: account {printable(username, 80)}: {error}. Nothing was imported."
            ) from None
        accounts.append(ClientRow(name, hashed.encode(), (), (target,), time.time(), networks))
    return accounts
