"""A challenge such as a solver would be given, for the controller's own code to judge."""

from collections.abc import Mapping
from typing import Any

from solvers.model.challenge import Challenge, Source, Type, challenge_key

EXAMPLE_HOST = "check.example.com"
_TOKEN = "dry-run"
_URL = f"https://{EXAMPLE_HOST}/"


def stand_in(
    type_: Type, solver: Mapping[str, Any], namespace: str, host: str = EXAMPLE_HOST
) -> Challenge:
    return Challenge(
        source=Source.CERT_MANAGER,
        namespace=namespace,
        name=_TOKEN,
        uid="00000000-0000-0000-0000-000000000000",
        created=0.0,
        key=challenge_key(namespace, type_, host, _TOKEN),
        type=type_,
        dns_name=host,
        token=_TOKEN,
        answer=f"{_TOKEN}.{_TOKEN}",
        solver=solver,
        url=_URL,
        authorization_url=_URL,
    )
