"""One call to a dns-lexicon provider: an order on standard input, the outcome on standard output.

It runs as a script and imports nothing of ours, to start quickly.
"""

import contextlib
import importlib
import json
import math
import random
import resource
import signal
import sys
import time
from typing import Any

import requests
from lexicon.config import ConfigResolver
from lexicon.exceptions import AuthenticationError

# A server that never stops sending must end this process, not the controller beside it.
_MAX_MEMORY_BYTES = 256 * 1024 * 1024
_PASSES = 8
_BY_STATUS = {
    400: ("RecordRejected", "Check the options, and that the service accepts this TTL."),
    401: ("CredentialsRefused", "Check the credentials."),
    403: ("CredentialsRefused", "Check that the credentials may edit the zone."),
    404: ("ZoneNotFound", "Check that the account holds the zone."),
    422: ("RecordRejected", "Check the name, and that the service accepts this TTL."),
    429: ("Throttled", "It asks for fewer calls."),
}


class ExplainedError(Exception):
    """Its arguments are the name of a provider error, and a message that is safe to show."""


def build(order: dict[str, Any]) -> Any:
    # Not lexicon's Client: it downloads the public suffix list to guess a zone that we know.
    name = order["provider"]
    settings = {"provider_name": name, "domain": order["zone"], "ttl": order["ttl"]}
    config = ConfigResolver()  # type: ignore[no-untyped-call]
    config.with_dict({**settings, name: order["options"]})
    try:
        module = importlib.import_module(f"lexicon._private.providers.{name}")
        if suffixes := getattr(module, "tldextract", None):
            # A few providers consult the list themselves; they get the copy that tldextract ships.
            suffixes.extract = suffixes.TLDExtract(suffix_list_urls=(), cache_dir=None)
        return module.Provider(config)
    except (ImportError, NameError):
        # Providers swallow the failed import of their SDK, and stumble on its name later.
        raise ExplainedError("ProviderUnavailable", f"install dns-lexicon[{name}].") from None
    except requests.RequestException:
        raise
    except Exception as error:
        # Nothing was fetched yet, so the text is about the options. It may quote them.
        text = str(error)
        for value in sorted(map(str, order["options"].values()), key=len, reverse=True):
            text = text.replace(value, "...").replace(repr(value)[1:-1], "...")
        raise ExplainedError("ConfigError", f"the options were refused: {text[:200]!r}.") from None


def converge(provider: Any, records: list[list[str]], present: bool) -> None:
    """Write what is needed, then look again: many providers replace the whole record set."""
    seen: dict[str, set[str]] = {}
    for _ in range(_PASSES):
        slowest = 0.0
        for name in dict.fromkeys(name for name, _ in records):
            started = time.monotonic()
            listed = {str(r["content"]).strip('"') for r in provider.list_records("TXT", name)}
            # The same listing as before our write is one that lags; a rival would have changed it.
            if seen.get(name) == listed:
                continue
            seen[name] = listed
            for value in [v for n, v in records if n == name and (v in listed) != present]:
                if present:
                    done = provider.create_record("TXT", name, value)
                else:
                    done = provider.delete_record(None, "TXT", name, value)
                if done is False:
                    raise ExplainedError(
                        "RecordRejected", f"the service refused the change to {name}."
                    )
                slowest = max(slowest, time.monotonic() - started)
        if not slowest:
            return
        time.sleep(min(max(2 * slowest, 0.1), 3) * random.uniform(1, 1.5))
    raise ExplainedError("ProviderError", "another writer keeps changing the records.")


def describe(error: Exception) -> tuple[str, str]:
    """Never the error's own text: it holds URLs with keys in them, and the server's bytes."""
    if isinstance(error, ExplainedError):
        return error.args[0], error.args[1]
    if isinstance(error, requests.HTTPError) and error.response is not None:
        status = error.response.status_code
        kind, remedy = _BY_STATUS.get(status, ("ProviderError", ""))
        return kind, f"the service answered HTTP {status}. {remedy}".rstrip()
    if isinstance(error, AuthenticationError):
        return "CredentialsRefused", "the credentials were refused, or do not cover the zone."
    if isinstance(error, requests.exceptions.SSLError) and "CERTIFICATE_VERIFY" in str(error):
        return "ProviderError", (
            "the service's TLS certificate is not trusted. If a private CA signed it, add that CA "
            "to the file named by REQUESTS_CA_BUNDLE."
        )
    if isinstance(error, requests.ConnectionError):
        return "ProviderError", f"cannot reach the service ({type(error).__name__})."
    return "ProviderError", (
        f"it failed with {type(error).__name__}. The lexicon command, given the same options, "
        "shows the details."
    )


def main() -> None:
    order = json.load(sys.stdin)
    # The parent keeps the deadline. This one is for when the parent was killed.
    signal.alarm(math.ceil(order["deadline"]) + 5)
    with contextlib.suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_DATA, (_MAX_MEMORY_BYTES, _MAX_MEMORY_BYTES))
    outcome = {}
    try:
        # Some providers print.
        with contextlib.redirect_stdout(sys.stderr):
            provider = build(order)
            provider.authenticate()
            try:
                converge(provider, order["records"], order["present"])
            finally:
                with contextlib.suppress(Exception):
                    provider.cleanup()
    except Exception as error:
        outcome["error"], outcome["message"] = describe(error)
    json.dump(outcome, sys.stdout)


if __name__ == "__main__":
    main()
