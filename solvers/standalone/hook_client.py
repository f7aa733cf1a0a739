"""The client side of the API: what certbot's and dehydrated's hooks do."""

import base64
import http.client
import json
import shlex
import ssl
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from solvers.model import limits
from solvers.model.text import printable
from solvers.standalone.errors import SetupError


class _Passing(SetupError):
    """The server is restarting or busy, or its store is away."""


@dataclass(frozen=True, slots=True)
class HookAnswer:
    """What a client wants shown: a key authorization for HTTP-01, or a digest for DNS-01."""

    domain: str
    token: str
    value: str

    def request(self, action: str) -> tuple[str, dict[str, str]]:
        # dehydrated passes a token for both types. Only a key authorization has a dot.
        if "." in self.value:
            body = {"domain": self.domain, "token": self.token, "keyAuth": self.value}
            return f"/http01/{action}", body
        return f"/{action}", {"fqdn": _record_name(self.domain), "value": self.value}


def _record_name(domain: str) -> str:
    return "_acme-challenge." + domain.removeprefix("*.")


def certbot_answers(environment: Mapping[str, str]) -> list[HookAnswer]:
    domain = environment.get("CERTBOT_IDENTIFIER") or environment.get("CERTBOT_DOMAIN")
    value = environment.get("CERTBOT_VALIDATION")
    if not domain or not value:
        raise SetupError(
            "CERTBOT_DOMAIN and CERTBOT_VALIDATION are not set. "
            "Run this as certbot's --manual-auth-hook or --manual-cleanup-hook."
        )
    return [HookAnswer(domain, environment.get("CERTBOT_TOKEN", ""), value)]


def dehydrated_answers(arguments: Sequence[str]) -> list[HookAnswer]:
    if len(arguments) % 3:
        raise SetupError("Expected a domain, a token and a value for each challenge.")
    return [HookAnswer(*arguments[first : first + 3]) for first in range(0, len(arguments), 3)]


class HookClient:
    """It follows no redirect and uses no proxy, so the credential goes nowhere else."""

    def __init__(
        self, url: str, credential_file: Path, ca_file: Path | None, retry_seconds: float
    ) -> None:
        try:
            self._url = urlsplit(url.strip().rstrip("/"))
            is_valid = self._url.scheme in ("http", "https") and self._url.port != 0
        except ValueError:
            is_valid = False
        if not is_valid or not self._url.hostname or "@" in self._url.netloc:
            raise SetupError("--api-url must be http://HOST:PORT or https://HOST:PORT.")
        self._credential_file = credential_file
        self._ca_file = ca_file
        self._retry_seconds = retry_seconds

    def present_for_certbot(self, environment: Mapping[str, str]) -> None:
        """certbot runs the hook for each name in turn. The last run waits for them all at once."""
        (answer,) = certbot_answers(environment)
        if environment.get("CERTBOT_REMAINING_CHALLENGES", "0") not in ("0", ""):
            self._send(answer, "present")
            return
        self.present([answer])
        listed = environment.get("CERTBOT_ALL_IDENTIFIERS") or environment.get(
            "CERTBOT_ALL_DOMAINS"
        )
        if listed and "," in listed:
            # An IPv6 address can have no TXT value.
            for domain in dict.fromkeys(name for name in listed.split(",") if ":" not in name):
                self._post(domain, "/wait", {"fqdn": _record_name(domain)})

    def present(self, answers: Sequence[HookAnswer]) -> None:
        """Publish all before waiting for any, so that the waits overlap."""
        if len(answers) > 1:
            for answer in answers:
                self._send(answer, "present")
        for answer in answers:
            self._send(answer, "present?wait=true")

    def clean_up(self, answers: Sequence[HookAnswer]) -> None:
        failures = []
        for answer in answers:
            try:
                self._send(answer, "cleanup")
            except SetupError as error:
                failures.append(str(error))
        if failures:
            raise SetupError("\n".join(failures))

    def script(self) -> str:
        """The same hook as a shell script. It names the credential's file, not the credential."""
        settings = {
            "api_url": self._url.geturl(),
            "credential_file": str(self._credential_file.absolute()),
            "ca_file": str(self._ca_file.absolute()) if self._ca_file else "",
            "retry_seconds": str(round(self._retry_seconds)),
        }
        lines = "".join(f"{name}={shlex.quote(value)}\n" for name, value in settings.items())
        return Path(__file__).with_name("hook.sh").read_text().replace("# SETTINGS\n", lines)

    def _send(self, answer: HookAnswer, action: str) -> None:
        self._post(answer.domain, *answer.request(action))

    def _post(self, domain: str, path: str, body: dict[str, str]) -> None:
        """Every call of the API may be repeated."""
        deadline = None
        while True:
            try:
                return self._post_once(domain, path, body)
            except _Passing:
                deadline = deadline or time.monotonic() + self._retry_seconds
                if time.monotonic() >= deadline:
                    # The calls that are left get one try each.
                    self._retry_seconds = 0
                    raise
                time.sleep(limits.BETWEEN_HOOK_TRIES)

    def _post_once(self, domain: str, path: str, body: dict[str, str]) -> None:
        headers = {"Authorization": self._authorization(), "Content-Type": "application/json"}
        connection = self._connection()
        try:
            connection.connect()
            connection.sock.settimeout(limits.HOOK_REPLY_TIMEOUT)
            connection.request("POST", self._url.path + path, json.dumps(body), headers)
            response = connection.getresponse()
            text = response.read(limits.HOOK_REPLY_BYTES).decode(errors="replace")
        except (OSError, UnicodeError, http.client.HTTPException) as error:
            is_lasting = isinstance(error, UnicodeError | ssl.SSLCertVerificationError)
            raise (SetupError if is_lasting else _Passing)(
                f"Cannot reach {self._url.geturl()}: {printable(str(error))}. "
                "Check --api-url and that `acme-solver serve` is running."
            ) from None
        finally:
            connection.close()
        if response.status != 200:
            # A 502 that is not the server's own comes from a proxy that cannot reach it.
            passes = response.status in (429, 503) or (
                response.status == 502 and _cause(text) == text
            )
            raise (_Passing if passes else SetupError)(
                printable(f"{domain}: the server said {response.status} {_cause(text)}", 800)
            )

    def _connection(self) -> http.client.HTTPConnection:
        try:
            if self._url.scheme == "http":
                return http.client.HTTPConnection(
                    self._url.netloc, timeout=limits.HOOK_CONNECT_TIMEOUT
                )
            # Imported late: a hook runs twice for each name, and mostly calls its own host.
            from providers.net import tls

            trust = tls.trusting(self._ca_file.read_bytes() if self._ca_file else None)
            return http.client.HTTPSConnection(
                self._url.netloc, timeout=limits.HOOK_CONNECT_TIMEOUT, context=trust
            )
        except http.client.InvalidURL as error:
            raise SetupError(f"--api-url: {error}.") from None
        except (OSError, ValueError) as error:
            cause = getattr(error, "strerror", error)
            raise SetupError(f"Cannot load {self._ca_file}: {cause}.") from None

    def _authorization(self) -> str:
        try:
            credential = self._credential_file.read_text("utf-8-sig").strip()
        except OSError as error:
            raise SetupError(
                f"Cannot read {self._credential_file}: {error.strerror}. "
                "Give --credential-file a file that holds user:password."
            ) from None
        except UnicodeError:
            raise SetupError(f"{self._credential_file} is not UTF-8. Save it as UTF-8.") from None
        return "Basic " + base64.b64encode(credential.encode()).decode()


def _cause(body: str) -> str:
    try:
        error = json.loads(body)
        return f"{error['error']}: {error['message']}"
    except (ValueError, LookupError, TypeError, RecursionError):
        return body
