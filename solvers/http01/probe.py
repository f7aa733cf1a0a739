"""The self-check: fetch the answer as the CA will, often enough to meet a lagging replica.

Nothing that a server sends, a redirect's target included, goes into a message: a tenant could
point the name at an internal service and read the status.
"""

import asyncio
import ipaddress
import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from urllib.parse import SplitResult, quote, urljoin, urlsplit

from providers.net.names import server_addresses
from providers.net.proxies import proxy_for
from solvers.clock import Clock
from solvers.http01.addresses import Resolver
from solvers.http01.fetch import Dial, Failure, FetchFailed, Page, ProxyFailed, fetch
from solvers.http01.objects import PORT, SOLVER_LABEL, challenge_url
from solvers.http01.sockets import host_and_port
from solvers.model import limits
from solvers.model.challenge import is_ip_address
from solvers.model.http01_options import Detour
from solvers.model.reasons import CheckFailed, Fault, Reason
from solvers.net.memo import Memo
from solvers.net.open_files import socket_slots

_REDIRECTS = (301, 302, 307, 308)


@dataclass
class _Run:
    url: SplitResult
    answer: bytes
    detour: Detour
    resolved: dict[str, list[str]] = field(default_factory=dict)
    unroutable: set[str] = field(default_factory=set)


class SelfCheck:
    def __init__(
        self,
        clock: Clock,
        nameservers: Sequence[str] = (),
        *,
        http_port: int = 80,
        https_port: int = 443,
        timeout: float = limits.PROBE_TIMEOUT,
    ) -> None:
        self._clock = clock
        self.resolver = Resolver(nameservers)
        self._ports = {"http": http_port, "https": https_port}
        self._timeout = timeout
        self._sockets = socket_slots()
        self._addresses: Memo[list[str]] = Memo(clock)

    async def run(self, name: str, token: str, answer: str, detour: Detour) -> Fault | None:
        """Raises `CheckFailed`. Returns a warning if some address could not be tried."""
        run = _Run(urlsplit(challenge_url(name, token)), answer.encode(), detour)
        try:
            async with self._sockets.slot():
                dials = await self._dials(run, run.url)
            results = await asyncio.gather(*(self._probe(run, dial) for dial in dials))
            good = [dial for dial, failure in zip(dials, results, strict=True) if not failure]
            failures = [(d, failure) for d, failure in zip(dials, results, strict=True) if failure]
            fatal = [failure for dial, failure in failures if not _spared(dial, failure, good)]
            if fatal:
                _rule_out_stray_aaaa(name, failures, good)
                raise min(fatal, key=lambda failure: failure.inconclusive)
            await self._probe_many(run, good)
        except CheckFailed as failure:
            failure.addresses = run.resolved.get(name, ())
            raise
        if not failures and not run.unroutable:
            return None
        if closed := [_shown(dial) for dial, failure in failures if not failure.inconclusive]:
            return Fault(
                Reason.ADDRESS_FAMILY_UNCHECKED,
                f"{name} serves the token over IPv4, but not at {closed[0]}, where no connection "
                "can be made. Let's Encrypt then falls back to IPv4; another CA may not. Open that "
                "port, or remove the AAAA record.",
            )
        return Fault(
            Reason.ADDRESS_FAMILY_UNCHECKED,
            f"Some addresses of {name}, or of where it redirects, cannot be reached from here and "
            "were not checked. The CA prefers IPv6, and after a redirect it tries nothing else: "
            "make sure that every address serves the site.",
        )

    async def _probe_many(self, run: _Run, dials: list[Dial]) -> None:
        wave = dials * math.ceil(limits.PROBES_A_WAVE / len(dials))
        waves, pause = [wave] * limits.PROBE_WAVES, limits.BETWEEN_WAVES
        if run.detour.paced:
            waves, pause = (
                [[dial] for dial in wave * limits.PROBE_WAVES],
                limits.BETWEEN_PACED_PROBES,
            )
        for wave in waves:
            await self._clock.sleep(pause)
            for failure in await asyncio.gather(*(self._probe(run, dial) for dial in wave)):
                if failure:
                    failure.after_a_pass = True
                    raise failure

    async def _probe(self, run: _Run, dial: Dial) -> CheckFailed | None:
        url, visited = run.url, {run.url}
        where = f"{_shown(dial)} for {run.url.hostname}"
        try:
            # The wait for a socket is ours, and must not count against the site.
            async with self._sockets.slot(), asyncio.timeout(self._timeout * 2):
                page = await fetch(url, dial, self._timeout)
                while page.status in _REDIRECTS:
                    url = _redirect_target(url, page, visited)
                    where = f"the target of a redirect from {run.url.hostname}"
                    page = await self._fetch_any(run, url)
        except FetchFailed as error:
            return _no_page(error.failure, where, dial, redirected=url is not run.url)
        except ProxyFailed as error:
            return _bad_proxy(str(error))
        except TimeoutError:
            return _no_page(Failure.READ_TIMEOUT, where, dial, redirected=True)
        except CheckFailed as failure:
            return failure
        return _judge(page, run.answer, where)

    async def _fetch_any(self, run: _Run, url: SplitResult) -> Page:
        """From the address that the CA would try first, among those that we have a route to."""
        *preferred, last = sorted(await self._dials(run, url), key=lambda d: ":" not in d.host)
        for dial in preferred:
            try:
                if dial.host not in run.unroutable:
                    return await fetch(url, dial, self._timeout)
            except FetchFailed as error:
                if not _may_be_our_network(error.failure, dial):
                    raise
                run.unroutable.add(dial.host)
        return await fetch(url, last, self._timeout)

    async def _through_proxy(self, run: _Run, proxy_url: str) -> list[Dial]:
        proxy = urlsplit(proxy_url)
        if proxy_url not in run.resolved:
            with suppress(OSError):
                run.resolved[proxy_url] = await server_addresses(proxy.hostname or "")
        if proxy.scheme != "http" or proxy_url not in run.resolved:
            raise _bad_proxy("has no address, or its URL is not http://")
        # A proxy is one server, however many addresses it has, and IPv4 is the surer way to it.
        address = min(run.resolved[proxy_url], key=lambda address: ":" in address)
        return [Dial(address, proxy.port or 80, proxy=proxy)]

    async def _look_up(self, host: str, *, local: bool) -> tuple[list[str], float]:
        found = await self.resolver.addresses(host, local=local)
        return found[: limits.MAX_SITE_ADDRESSES], limits.ADDRESSES_REMEMBERED if found else 0.0

    async def _dials(self, run: _Run, url: SplitResult) -> list[Dial]:
        host, port = url.hostname or "", self._ports[url.scheme]
        own_site = host == run.url.hostname
        if detoured := own_site and bool(run.detour.host):
            host = run.detour.host
            port = run.detour.port if run.detour.port and url.scheme == "http" else port
        elif (not is_ip_address(host) or _may_be_a_site(host)) and (
            proxy_url := proxy_for(url.geturl())
        ):
            return await self._through_proxy(run, proxy_url)
        if host not in run.resolved:
            look_up = partial(self._look_up, host, local=detoured)
            run.resolved[host] = await self._addresses.get((host, detoured), look_up)
        usable = [address for address in run.resolved[host] if _may_be_a_site(address)]
        if usable:
            return [Dial(ip, port, own_site and run.detour.proxy_protocol) for ip in usable]
        if not own_site:
            raise _bad_redirect("leads to a name with no usable address")
        raise CheckFailed(
            Reason.NAME_NOT_RESOLVED,
            f"{host} has no usable A or AAAA record, or the controller's resolver fails. Point it "
            "at your ingress, or set --acme-http01-solver-nameservers to a public resolver.",
        )


def _spared(dial: Dial, failure: CheckFailed, good: list[Dial]) -> bool:
    """Whether the CA can be expected to succeed all the same."""
    if failure.inconclusive:
        return bool(good)
    # It starts again over IPv4 after any failure to connect, and after no other.
    has_ipv4 = any(":" not in other.host for other in good)
    return has_ipv4 and ":" in dial.host and failure.reason is Reason.PORT_UNREACHABLE


def _rule_out_stray_aaaa(
    name: str, failures: list[tuple[Dial, CheckFailed]], good: list[Dial]
) -> None:
    """Whoever tries the site from a network without IPv6 finds nothing wrong."""
    ipv6_only = all(":" in dial.host for dial, _ in failures)
    if not (ipv6_only and any(":" not in dial.host for dial in good)):
        return
    for dial, failure in failures:
        if failure.reason in (Reason.WRONG_ANSWER, Reason.BAD_REDIRECT):
            raise CheckFailed(
                Reason.NAME_POINTS_ELSEWHERE,
                f"{name} serves the token over IPv4, but something else answers at {_shown(dial)}, "
                "and the CA prefers IPv6. Remove or correct that AAAA record.",
            )


def _may_be_our_network(failure: Failure, dial: Dial) -> bool:
    # After a timeout on IPv6 the CA falls back to IPv4, too.
    return failure is Failure.NO_ROUTE or (failure is Failure.UNREACHABLE and ":" in dial.host)


def _may_be_a_site(address: str) -> bool:
    # Link-local addresses are where clouds keep a node's credentials.
    ip = ipaddress.ip_address(address)
    ip = getattr(ip, "ipv4_mapped", None) or ip
    return not (ip.is_link_local or ip.is_multicast or ip.is_unspecified)


def _shown(dial: Dial) -> str:
    return "the HTTP proxy" if dial.proxy else host_and_port(dial.host, dial.port)


def _redirect_target(source: SplitResult, page: Page, visited: set[SplitResult]) -> SplitResult:
    try:
        location = quote(page.location.encode("latin-1"), safe="%/:?#[]@!$&'()*+,;=")
        url = urlsplit(urljoin(source.geturl(), location))._replace(fragment="")
        port = url.port
    except ValueError:
        raise _bad_redirect("has a malformed Location") from None
    if url.scheme not in ("http", "https") or not url.hostname or "@" in url.netloc:
        raise _bad_redirect("does not lead to an http or https URL")
    if port not in (None, 80 if url.scheme == "http" else 443):
        raise _bad_redirect("leads to a port other than 80 or 443")
    if url in visited:
        raise _bad_redirect("leads round in a loop")
    if len(visited) > limits.MAX_REDIRECTS:
        raise _bad_redirect(f"goes on for more than {limits.MAX_REDIRECTS} hops")
    visited.add(url)
    return url


def _bad_redirect(fault: str) -> CheckFailed:
    return CheckFailed(
        Reason.BAD_REDIRECT,
        f"The challenge URL answers with a redirect that {fault}, which the CA will not follow. "
        "Exempt /.well-known/acme-challenge/ from redirects.",
    )


def _bad_proxy(fault: str) -> CheckFailed:
    return CheckFailed(
        Reason.PORT_UNREACHABLE,
        f"The controller's HTTP proxy {fault}. Correct HTTP_PROXY and HTTPS_PROXY, or add the "
        "name to NO_PROXY.",
    )


def _judge(page: Page, answer: bytes, where: str) -> CheckFailed | None:
    if (
        page.status == 200
        and len(page.body) < limits.ANSWER_BODY_BYTES
        and page.body.rstrip() == answer
    ):
        return None
    if page.status in (502, 503, 504):
        return _backend_unreachable(f"{where} answers HTTP {page.status}")
    if 300 <= page.status < 400:
        return _bad_redirect(f"has status {page.status}")
    found = "with other content than the key" if page.status == 200 else f"HTTP {page.status}"
    return CheckFailed(
        Reason.WRONG_ANSWER,
        f"{where} answers {found}. Check that the name points at the ingress controller that the "
        "solver names, and that no login, rewrite or other route covers the challenge path.",
    )


def _no_page(failure: Failure, where: str, dial: Dial, *, redirected: bool) -> CheckFailed:
    if failure is Failure.READ_TIMEOUT:
        return _backend_unreachable(f"{where} takes the request and never answers")
    if failure is Failure.TLS:
        return _bad_redirect("leads to a server whose TLS handshake fails")
    if failure is Failure.DROPPED:
        return CheckFailed(
            Reason.CONNECTION_DROPPED,
            f"{where} hangs up without an HTTP answer. If it expects the PROXY protocol, set "
            'acme-solver.io/http01-proxy-protocol: "true" on the issuer.',
        )
    found = "refuses the connection" if failure is Failure.REFUSED else "cannot be reached"
    unreachable = CheckFailed(
        Reason.PORT_UNREACHABLE,
        f"{where} {found}. Open that port to the internet. If only the cluster cannot reach it (no "
        "hairpin NAT), set acme-solver.io/http01-self-check-address on the issuer.",
    )
    unreachable.inconclusive = not redirected and _may_be_our_network(failure, dial)
    return unreachable


def _backend_unreachable(finding: str) -> CheckFailed:
    return CheckFailed(
        Reason.BACKEND_UNREACHABLE,
        f"{finding}. If a NetworkPolicy or mesh applies, let the ingress controller reach TCP "
        f"port {PORT} of pods labelled {SOLVER_LABEL}=true.",
    )
