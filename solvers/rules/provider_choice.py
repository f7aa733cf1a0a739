"""Reading a solver's `dns01` block and its issuer's annotations. No I/O."""

from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache
from typing import Any

import msgspec

from providers.host.binding import MAX_SETTINGS_BYTES
from solvers.model.challenge import SETTING_PREFIX
from solvers.model.dns01_options import Dns01Settings, settings_of
from solvers.model.dns_names import PATH_SEGMENT
from solvers.model.issuer import Issuer
from solvers.model.journal import Choice
from solvers.model.reasons import Fault, Reason
from solvers.model.settings import Settings
from solvers.model.text import parse_boolean, parse_seconds, printable

PLUGIN_GROUP = "acme-solver.io"
BUILT_IN_FIELDS = (
    "acmeDNS",
    "akamai",
    "azureDNS",
    "cloudDNS",
    "cloudflare",
    "digitalocean",
    "rfc2136",
    "route53",
)
_PROVIDER_FIELDS = (*BUILT_IN_FIELDS, "webhook")
_COMMON_FIELDS = ("cnameStrategy", "nameservers")
_WEBHOOK_FIELDS = ("groupName", "solverName", "config")


def read_choice(block: Mapping[str, Any], issuer: Issuer) -> Choice:
    _refuse_unknown(block, (*_PROVIDER_FIELDS, *_COMMON_FIELDS), "dns01")
    fields = [field for field in _PROVIDER_FIELDS if block.get(field) is not None]
    if len(fields) != 1:
        raise Fault(
            Reason.UNKNOWN_SOLVER,
            f"solver.dns01 names {' and '.join(fields) or 'no provider'}. "
            f"Set exactly one of {', '.join(_PROVIDER_FIELDS)}.",
        )
    field, config = fields[0], block[fields[0]]
    if not isinstance(config, Mapping) or len(msgspec.json.encode(config)) > MAX_SETTINGS_BYTES:
        raise _invalid(
            f"solver.dns01.{field}", f"it must be an object of {MAX_SETTINGS_BYTES} bytes at most"
        )
    if field != "webhook":
        return Choice(field.lower(), config, issuer.resource_namespace, issuer.namespaced)
    _refuse_unknown(config, _WEBHOOK_FIELDS, "dns01.webhook")
    group, name = (_path_segment(config, field) for field in ("groupName", "solverName"))
    is_webhook = group != PLUGIN_GROUP
    return Choice(
        # client-go, and so cert-manager, puts a resource into the path in lower case.
        name.lower() if is_webhook else name,
        config.get("config"),
        issuer.resource_namespace,
        issuer.namespaced,
        webhook_group=group if is_webhook else "",
        # cert-manager never gives a webhook two values for one name, so many cannot hold two.
        one_at_a_time=is_webhook and issuer.kind != "SolverChallenge",
    )


def read_dns01_settings(
    block: Mapping[str, Any], issuer: Issuer, install: Settings, check: bool = True
) -> Dns01Settings:
    strategy = block.get("cnameStrategy") or "None"
    if strategy not in ("None", "Follow"):
        raise _invalid("solver.dns01.cnameStrategy", "it must be None or Follow")
    nameservers, recursive_only = install.dns01_nameservers, install.dns01_recursive_only
    options = {
        name: text for name, text in issuer.options.items() if not name.startswith("http01-")
    }
    if own := block.get("nameservers"):
        if not isinstance(own, list):
            raise _invalid("solver.dns01.nameservers", "it must be a list")
        nameservers, recursive_only = tuple(map(str, own)), True
        options.pop("dns01-nameservers", None)
    try:
        base = settings_of(nameservers, recursive_only, strategy == "Follow", check)
    except ValueError as error:
        where = "solver.dns01.nameservers" if own else "--dns01-recursive-nameservers"
        raise _invalid(where, str(error)) from None
    for name, text in options.items():
        try:
            base = _with_option(base, name, text)
        except ValueError as error:
            where = f"The annotation {SETTING_PREFIX}{printable(name, 63)} on {issuer}"
            raise _invalid(where, str(error)) from None
    return base


@lru_cache(256)
def _with_option(settings: Dns01Settings, name: str, text: str) -> Dns01Settings:
    match name:
        case "dns01-ttl":
            return replace(settings, ttl=round(parse_seconds(text)))
        case "dns01-settle-time":
            return replace(settings, settle=parse_seconds(text))
        case "dns01-first-check-delay":
            return replace(settings, first_check_delay=parse_seconds(text))
        case "dns01-nameservers":
            return replace(settings, nameservers=tuple(text.replace(",", " ").split()))
        case "dns01-zone":
            return replace(settings, zone=text)
        case "dns01-recursive-only":
            return replace(settings, recursive_only=parse_boolean(text))
    raise ValueError(
        "there is no such setting; those for DNS are dns01-ttl, dns01-settle-time, "
        "dns01-first-check-delay, dns01-nameservers, dns01-recursive-only and dns01-zone"
    )


def _path_segment(webhook: Mapping[str, Any], field: str) -> str:
    # It becomes part of a path that is called with our token.
    text = webhook.get(field)
    if not isinstance(text, str) or not PATH_SEGMENT.fullmatch(text):
        raise _invalid(f"solver.dns01.webhook.{field}", "it must be a DNS name")
    return text


def _refuse_unknown(block: Mapping[str, Any], known: tuple[str, ...], path: str) -> None:
    for field, value in block.items():
        if field not in known and value is not None:
            raise Fault(
                Reason.UNKNOWN_SOLVER,
                f"solver.{path}.{printable(field, 80)} is not a field that this release knows. "
                "Remove it, or upgrade acme-solver.",
            )


def _invalid(where: str, problem: str) -> Fault:
    return Fault(Reason.INVALID_SETTING, f"{where}: {problem}.")
