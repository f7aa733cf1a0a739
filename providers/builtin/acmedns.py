"""acme-dns: a small DNS server that keeps the last two values written to each account."""

import asyncio
import re
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import msgspec
from yarl import URL

from providers.api import Capabilities, Config, Context, Secret, TxtRecord
from providers.errors import ConfigError, RecordRejected
from providers.rest import RestProvider, base_url, header_value

_FILE = "The account file (accountSecretRef)"
_SHAPE = (
    'It must look like {"example.com": {"username": "...", "password": "...", '
    '"subdomain": "...", "fulldomain": "..."}}.'
)
_DNS_NAME = re.compile(r"[-_a-z0-9.]{1,253}")
_BARE = ""
_SPACING_SECONDS = 1.05
# Enough for a change of scheme, then of path.
_MAX_REDIRECTS = 3

# The server dates its two slots in whole seconds, and on a tie may overwrite the newer one. So
# writes are spaced across every config of an account, and from those of the previous process.
# The key is the username: a subdomain is public, so any tenant could use up its turns.
_STARTED = time.monotonic()
_last_write: dict[str, float] = {}


class AcmeDnsConfig(Config):
    host: str
    account: Secret


@dataclass(frozen=True, slots=True)
class _Registration:
    username: str
    password: Secret
    subdomain: str
    fulldomain: str

    def serves(self, name: str) -> bool:
        # The server goes by the first label, so a file's fulldomain can be out of date unnoticed.
        return name == self.fulldomain or name.partition(".")[0] == self.subdomain.lower()


class AcmeDns(RestProvider[AcmeDnsConfig]):
    """An acme-dns server, reached through a CNAME at each name."""

    service = "acme-dns"
    capabilities = Capabilities(values_per_name=2, can_delete=False, ttl=1)

    def __init__(self, config: AcmeDnsConfig, context: Context) -> None:
        super().__init__(config, context)
        self._url = base_url("host", config.host)
        self._accounts = _parse_accounts(config.account.reveal())

    async def add(self, zone: str, records: Sequence[TxtRecord]) -> None:
        for record in records:
            if not re.fullmatch(r"[-_A-Za-z0-9]{43}", record.value):
                raise RecordRejected("acme-dns takes only DNS-01 digests (43 characters).")
            account = self._account(record)
            await _take_turn(account.username)
            try:
                await self._update(account, record)
            finally:
                _last_write[account.username] = time.monotonic()

    async def remove(self, zone: str, records: Sequence[TxtRecord]) -> None:
        """acme-dns has no delete. A later write takes the value's slot."""

    def delegation(self, record: TxtRecord) -> str:
        account = self._account(record)
        if account.serves(record.name):
            return record.name
        # With no fulldomain it may be a gateway that writes at the name itself. The check tells.
        return account.fulldomain or record.name

    async def _update(self, account: _Registration, record: TxtRecord) -> None:
        headers = {
            "X-Api-User": header_value("account: username", account.username),
            "X-Api-Key": header_value("account: password", account.password),
        }
        body = {"subdomain": account.subdomain, "txt": record.value}
        url = self._url / "update"
        for _ in range(_MAX_REDIRECTS + 1):
            reply = await self.client.request("POST", url, headers=headers, json=body)
            if reply.status not in (307, 308):
                break
            url = _redirected(url, reply.headers.get("Location", ""))
        if not reply.ok:
            # The config chooses the host, so nothing of the body is shown.
            raise reply.error(
                grant="It says the same for a wrong username, password or subdomain, and for a "
                "sender outside the account's allowfrom list."
            )

    def _account(self, record: TxtRecord) -> _Registration:
        """The domain's own entry, else the one that its CNAME leads to, else the likeliest."""
        domain = record.domain or record.name.removeprefix("_acme-challenge.")
        labels = domain.split(".")
        parents = [".".join(labels[at:]) for at in range(1, len(labels))]
        linked = [
            k for k, account in self._accounts.items() if account and account.serves(record.name)
        ]
        inherited = [key for parent in parents for key in (f"*.{parent}", parent)]
        for key in (domain, *linked, f"*.{domain}", f"_acme-challenge.{domain}", *inherited, _BARE):
            if key in self._accounts:
                if account := self._accounts[key]:
                    return account
                raise ConfigError(f"{_FILE} has an incomplete entry for {key or domain}. {_SHAPE}")
        raise ConfigError(f"{_FILE} has no entry for {domain}. {_SHAPE}")


async def _take_turn(username: str) -> None:
    while True:
        wait = _last_write.get(username, _STARTED) + _SPACING_SECONDS - time.monotonic()
        if wait <= 0:
            break
        await asyncio.sleep(wait)
    now = time.monotonic()
    for other, written in list(_last_write.items()):
        if written + _SPACING_SECONDS < now:
            _last_write.pop(other, None)
    _last_write[username] = now


def _redirected(url: URL, location: str) -> URL:
    with suppress(ValueError):
        target = url.join(URL(location))
        if target.host == url.host and target.scheme in (url.scheme, "https") and not target.user:
            return target
    raise ConfigError(
        f"acme-dns at {url.host} redirects to another host, or away from TLS, and the account's "
        "key does not follow. Set host to the server's present address."
    )


def _parse_accounts(text: str) -> dict[str, _Registration | None]:
    """Accounts by domain. A broken entry is None, so that it fails only its own domain."""
    try:
        entries = msgspec.json.decode(text, type=dict[str, object])
    except (ValueError, msgspec.DecodeError, RecursionError) as error:
        # msgspec gives a place, and quotes nothing of the text.
        raise ConfigError(f"{_FILE} is not a JSON object ({error}). {_SHAPE}") from None
    if entries and not any(isinstance(entry, dict) for entry in entries.values()):
        return {_BARE: _parse_account(entries)}
    return {key.lower().rstrip("."): _parse_account(entry) for key, entry in entries.items()}


def _parse_account(entry: object) -> _Registration | None:
    if not isinstance(entry, dict):
        return None
    # Go programs write these files, and match field names in any case.
    given = {key.lower(): value.strip() for key, value in entry.items() if isinstance(value, str)}
    fulldomain = given.get("fulldomain", "").lower().rstrip(".")
    subdomain = given.get("subdomain") or fulldomain.partition(".")[0]
    names_are_sound = all(_DNS_NAME.fullmatch(n) for n in (subdomain.lower(), fulldomain or "-"))
    if not (given.get("username") and given.get("password") and names_are_sound):
        return None
    return _Registration(given["username"], Secret(given["password"]), subdomain, fulldomain)
