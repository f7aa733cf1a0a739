"""One ACME account's calls. It never registers or changes the account."""

import asyncio
import math
from collections import OrderedDict, deque
from collections.abc import Callable
from functools import partial
from weakref import WeakValueDictionary

import msgspec
from yarl import URL

from solvers.acme.directory import fetch_directory
from solvers.acme.jws import AccountKey
from solvers.acme.replies import read_authorization, read_problem, read_retry_after
from solvers.acme.wire import Check, NoReply, Reply, Wire
from solvers.clock import Clock
from solvers.model import limits
from solvers.model.authorization import Authorization, CaError
from solvers.model.reasons import Reason
from solvers.model.text import timestamp
from solvers.net.fair_share import Slots


class _Directory(msgspec.Struct, rename="camel"):
    new_nonce: str


class AcmeClient:
    def __init__(
        self,
        wire: Wire,
        directory_url: str,
        account_url: str,
        key: AccountKey,
        clock: Clock,
        count: Callable[[str, str], None],
    ) -> None:
        """`count` is told the name and the outcome of each request."""
        self.key = key
        self._wire = wire
        self._directory_url = directory_url
        self._account_url = account_url
        self._clock = clock
        self._count = count
        self._slots = Slots(**limits.CA_CALLS)
        self._foreign_slots = Slots(**limits.FOREIGN_CA_CALLS)
        self._nonces: deque[str] = deque(maxlen=limits.CA_CALLS["most"] * 2)
        self._nonce_url = ""
        self._pause: tuple[float, Reason, str] | None = None
        self._accepted: OrderedDict[str, None] = OrderedDict()
        self._accepting: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    async def authorization(self, url: str, challenge_url: str) -> Authorization:
        reply = await self._post("authorization", url, b"")
        if reply.status in (404, 410) and "Replay-Nonce" not in reply.headers and self._is_ca(url):
            # A proxy says 404 too while the CA is down. Getting a new nonce shows that it is up.
            self._nonces.clear()
            reply = await self._post("authorization", url, b"")
        if reply.status in (404, 410):
            error = _unavailable(f"it does not find the authorization (HTTP {reply.status})")
            error.missing = True
            raise error
        self._require_success(reply)
        try:
            return read_authorization(reply, challenge_url, self._clock.now())
        except ValueError as error:
            raise _unavailable(str(error)) from None

    async def accept(self, url: str, before_sending: Check) -> None:
        """Tell the CA to validate. Challenges in two namespaces may share the URL.

        `before_sending` is called after every wait, just before each request. It may raise.
        """
        turn = self._accepting.setdefault(url, asyncio.Lock())
        had_to_wait = turn.locked()
        async with turn:
            if url not in self._accepted:
                if had_to_wait:
                    # By now the caller's check is old.
                    raise _unavailable("an accept of the same challenge has just failed")
                reply = await self._post("accept", url, b"{}", before_sending)
                # Let's Encrypt's answer while it is validating already.
                if reply.status != 409 or read_problem(reply).kind != "conflict":
                    self._require_success(reply)
                self._accepted[url] = None
        if len(self._accepted) > limits.ACCEPTS_REMEMBERED:
            self._accepted.popitem(last=False)

    def allow_another_accept(self, url: str) -> None:
        self._accepted.pop(url, None)

    async def close(self) -> None:
        await self._wire.close()

    def _is_ca(self, url: str) -> bool:
        """Whether the issuer vouches for the host. A Challenge's URLs may be a tenant's words."""
        vouched = (self._directory_url, self._account_url, self._nonce_url)
        return _origin(url) in set(map(_origin, vouched)) - {None}

    async def _post(
        self, call: str, url: str, payload: bytes, before_sending: Check | None = None
    ) -> Reply:
        nonce = ""

        def last_look() -> None:
            try:
                self._respect_pause()
                if before_sending:
                    before_sending()
            except Exception:
                if at_ca:
                    self._nonces.append(nonce)
                raise

        at_ca = self._is_ca(url)
        async with (self._slots if at_ca else self._foreign_slots).slot(urgent=call == "accept"):
            for _ in range(limits.NONCE_ATTEMPTS):
                self._respect_pause()
                nonce = nonce or (self._nonces.pop() if self._nonces else await self._new_nonce())
                body = self.key.sign(self._account_url, url, nonce, payload)
                reply = await self._send(call, "POST", url, body, before_sending and last_look)
                nonce = reply.headers.get("Replay-Nonce", "")
                if reply.status != 400 or read_problem(reply).kind != "badNonce":
                    if nonce and at_ca:
                        self._nonces.append(nonce)
                    return reply
                if at_ca and not nonce:
                    self._nonces.clear()
        raise _unavailable("it refuses every nonce")

    async def _new_nonce(self) -> str:
        if not self._nonce_url:
            get = partial(self._send, "directory", "GET")
            reply = await fetch_directory(get, self._directory_url)
            self._require_success(reply)
            try:
                self._nonce_url = msgspec.json.decode(reply.body, type=_Directory).new_nonce
            except (ValueError, RecursionError):
                raise _unavailable("spec.acme.server is not an ACME directory") from None
        reply = await self._send("nonce", "HEAD", self._nonce_url)
        if reply.status >= 300 or "Replay-Nonce" not in reply.headers:
            self._nonce_url = ""
            raise _unavailable(f"it gave no nonce (HTTP {reply.status})")
        return reply.headers["Replay-Nonce"]

    async def _send(
        self,
        call: str,
        method: str,
        url: str,
        body: bytes | None = None,
        before_sending: Check | None = None,
    ) -> Reply:
        """Raises for an outage or a rate limit. The CA's own 503 or limit pauses the account."""
        self._respect_pause()
        if self._directory_url.startswith("https://") and not url.startswith("https://"):
            raise _unavailable("an address is not an https:// URL, as spec.acme.server is")
        try:
            reply = await self._wire.send(method, url, body, before_sending)
        except NoReply as cause:
            self._count(call, "error")
            error = _unavailable(str(cause))
            error.may_have_landed = cause.sent and call == "accept"
            raise error from None
        problem = read_problem(reply) if reply.status >= 400 else None
        limited = reply.status == 429 or bool(problem and problem.kind == "rateLimited")
        routine = reply.status < 300 or bool(problem and problem.kind == "badNonce")
        self._count(call, "throttled" if limited else "ok" if routine else "error")
        if not limited and reply.status < 500:
            return reply

        wait = read_retry_after(reply, self._clock.now())
        if limited:
            wait = limits.UNTIMED_RATE_LIMIT if wait is None else max(wait, 1.0)
        if not wait:
            error = _unavailable(_describe(reply))
        else:
            reason = Reason.CA_RATE_LIMITED if limited else Reason.CA_UNAVAILABLE
            until = timestamp(math.ceil(self._clock.now() + wait))
            message = f"The CA asks us to wait ({_describe(reply)}). The next try is at {until}."
            ends = self._clock.monotonic() + wait
            # Let's Encrypt puts Retry-After on every 500, which concerns one request alone.
            for_all = (limited or reply.status == 503) and (method != "POST" or self._is_ca(url))
            if for_all and (self._pause is None or self._pause[0] < ends):
                self._pause = (ends, reason, message)
            error = CaError(reason, message, wait)
        error.may_have_landed = call == "accept" and not limited
        raise error

    def _respect_pause(self) -> None:
        if self._pause:
            ends, reason, message = self._pause
            if (left := ends - self._clock.monotonic()) > 0:
                raise CaError(reason, message, left)
            self._pause = None

    def _require_success(self, reply: Reply) -> None:
        if reply.status >= 300:
            error = CaError(
                Reason.CA_REFUSED,
                f"The CA refused our request ({_describe(reply)}). Check that the issuer's server "
                "and account are those that made the order.",
            )
            error.disowned = reply.status in (400, 401, 403) and bool(read_problem(reply).kind)
            raise error


def _origin(url: str) -> tuple[str, int | None] | None:
    # By the parser that will send the request, so that the two cannot disagree.
    try:
        parsed = URL(url)
        return (parsed.raw_host.lower(), parsed.port) if parsed.raw_host else None
    except ValueError:
        return None


def _describe(reply: Reply) -> str:
    problem = str(read_problem(reply))
    return f"HTTP {reply.status}, {problem}" if problem else f"HTTP {reply.status}"


def _unavailable(cause: str) -> CaError:
    return CaError(Reason.CA_UNAVAILABLE, f"The CA cannot be used: {cause}. It is tried again.")
