"""What rehearsals have found, as data and on screen."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import datetime

import msgspec
from rich.console import Console
from rich.text import Text

from solvers.diagnosis.chain import REHEARSED, Link, State
from solvers.diagnosis.controllers import USUAL_NAMESPACE
from solvers.diagnosis.issuance import kubectl_reference
from solvers.diagnosis.reader import Hidden, Reader
from solvers.diagnosis.remedies import Blanks, add_fixes, quoted
from solvers.diagnosis.terminal import (
    age,
    colour,
    folded,
    mark,
    print_commands,
    print_labelled,
    safe,
)
from solvers.http01.objects import challenge_url
from solvers.kube import kinds
from solvers.model.reasons import Reason, reason_of
from solvers.model.rehearsal import SCHEDULED_LABEL, NameFinding, Prospect, RehearsalStatus
from solvers.model.resources import Meta

_LOOKS = {
    Prospect.WILL_FAIL: (State.BROKEN, "will fail"),
    Prospect.NOT_TESTED: (State.UNSEEN, "could not be tested"),
    Prospect.WILL_RENEW: (State.OK, "will renew"),
}
# What differs between two messages that have one cause.
_OF_ONE_TRIAL = re.compile(r"acme-solver-[0-9a-f]{20}|acme-challenge/[\w-]+")
_LOOKS_AT_AN_OBJECT = re.compile(r"(describe|logs|get) .*\bNAME\b|describe certificate")


class Renewal(msgspec.Struct, rename="camel"):
    """One Certificate. `-o json` prints these, so add only fields."""

    namespace: str
    name: str
    verdict: Prospect
    reason: Reason | None
    cause: str
    fix: list[str]
    renewal_time: datetime | None
    not_after: datetime | None
    names: tuple[NameFinding, ...]

    @classmethod
    def of(cls, namespace: str, name: str, status: RehearsalStatus) -> "Renewal":
        verdict, reason = status.verdict or Prospect.NOT_TESTED, reason_of(status.reason)
        culprits = (each.name for each in status.names if each.reason == status.reason)
        domain = next(culprits, "DOMAIN").removeprefix("*.")
        kind, _, issuer = (status.issuer or "Issuer/ISSUER").partition("/")
        blanks = Blanks(
            namespace,
            USUAL_NAMESPACE,
            issuer=kubectl_reference(kind, namespace * (kind != "ClusterIssuer"), issuer),
            certificate=f"-n {namespace} {quoted(name)}",
            domain=quoted(domain),
            url=quoted(challenge_url(domain, "test")),
        )
        link = Link("Certificate", domain, State.BROKEN, reason=reason)
        add_fixes([link], blanks)
        # The trial's objects are gone, so a command that looks at one would find nothing.
        fix = [line for line in link.fix if not _LOOKS_AT_AN_OBJECT.search(line)]
        if verdict is Prospect.WILL_FAIL:
            fix.append(f"acme-solver rehearse {blanks.certificate}")
        times = status.renewal_time, status.not_after
        return cls(namespace, name, verdict, reason, status.message, fix, *times, status.names)


class Forecast(msgspec.Struct, rename="camel"):
    reason: Reason | None
    """That of the failing Certificate that expires first, like `cause` and `fix`."""
    cause: str
    fix: list[str]
    items: list[Renewal]

    @classmethod
    def of(cls, renewals: Iterable[Renewal]) -> "Forecast":
        items = sorted(renewals, key=_urgency)
        forecast = cls(None, "", [], items)
        if items and (items[0].verdict is Prospect.WILL_FAIL or forecast.unanswered):
            return cls(items[0].reason, items[0].cause, items[0].fix, items)
        return forecast

    @property
    def unanswered(self) -> bool:
        return {item.reason for item in self.items} == {Reason.NO_CONTROLLER}


def _urgency(item: Renewal) -> tuple[int, float, str, str]:
    """One that was never issued is as urgent as can be."""
    expiry = item.not_after.timestamp() if item.not_after else 0.0
    return list(Prospect).index(item.verdict), expiry, item.namespace, item.name


def grouped(items: Sequence[Renewal]) -> list[list[Renewal]]:
    """By cause, in the order of each group's first."""
    groups: dict[object, list[Renewal]] = {}
    for item in items:
        cause = _OF_ONE_TRIAL.sub("", item.cause)
        for name in sorted((each.name for each in item.names), key=len, reverse=True):
            cause = cause.replace(name.removeprefix("*."), "")
        groups.setdefault((item.verdict, item.reason, cause), []).append(item)
    return list(groups.values())


def draw(console: Console, forecast: Forecast, now: float) -> None:
    width = max((len(f"{item.namespace}/{item.name}") for item in forecast.items), default=0)
    width = min(width, console.width // 2)
    dates = max((len(_expiry(item, now)) for item in forecast.items), default=0)
    for group in grouped(forecast.items):
        first = group[0]
        state, words = _LOOKS[first.verdict]
        title = words.capitalize() + (f": {first.reason}" if first.reason else "")
        console.print(mark(console, state), Text(title, colour(state)))
        for item in group:
            names = [each.name for each in item.names if each.verdict is item.verdict]
            shown = ", ".join(names[:3]) + f" and {len(names) - 3} more" * (len(names) > 3)
            label = f"{item.namespace}/{item.name}".ljust(width)
            head, tail = Text(f"{label}  {_expiry(item, now):{dates}}"), safe(shown, "dim")
            lines = folded(console, Text("  "), Text.assemble(head, "  ", tail))
            if len(lines) > 1:
                lines = folded(console, Text("  "), head)
                lines += folded(console, Text("    "), tail) if shown else ()
            console.print(*lines, sep="\n")
        if first.cause:
            label = "  Cause  " if first.verdict is Prospect.WILL_FAIL else "  Why    "
            label = "  Note   " if first.verdict is Prospect.WILL_RENEW else label
            print_labelled(console, Text(label, "bold"), safe(first.cause))
        if first.verdict is Prospect.WILL_FAIL:
            print_commands(console, Text("  Fix    ", "bold"), first.fix)
        console.print()
    verdicts = [item.verdict for item in forecast.items]
    counts = (
        Text(f"{verdicts.count(verdict)} {words}", colour(state))
        for verdict, (state, words) in _LOOKS.items()
        if verdict in verdicts
    )
    console.print(Text(", ").join(counts) or "No Certificates. -A looks in all namespaces.")


def _expiry(item: Renewal, now: float) -> str:
    if not item.not_after:
        return "no expiry date"
    left = item.not_after.timestamp() - now
    date = item.not_after.date()
    return f"expires {date}, in {age(left)}" if left > 0 else f"expired {date}"


async def failing_renewals(reader: Reader, namespace: str) -> list[Renewal]:
    """Those that a scheduled rehearsal has found, for `status`."""
    found = []
    with suppress(Hidden):
        found = await reader.list(kinds.REHEARSAL, namespace, SCHEDULED_LABEL, note=False)
    return Forecast.of(
        Renewal.of(each.metadata.namespace, each.spec.certificate_name, each.status)
        for each in found
        if each.status.verdict is Prospect.WILL_FAIL
    ).items


async def rehearsal_links(reader: Reader, certificate: Meta, now: float) -> list[Link]:
    """For `explain`, which is where the Event and the alert send people."""
    return [
        Link(REHEARSED, item.name, State.WARNING, _prediction(item, now), fix=item.fix).fail(
            item.reason, item.cause, State.WARNING
        )
        for item in await failing_renewals(reader, certificate.namespace)
        if item.name == certificate.name and item.reason
    ]


def _prediction(item: Renewal, now: float) -> str:
    left = item.renewal_time.timestamp() - now if item.renewal_time else 0.0
    return "will fail to renew" + f" in {age(left)}" * (left > 0)


def print_warnings(console: Console, failing: Sequence[Renewal], now: float) -> None:
    for item in failing:
        what = f"Certificate {item.namespace}/{item.name} {_prediction(item, now)}"
        print_labelled(console, Text(), safe(f"{what}. {item.reason}: {item.cause}"))
    if failing:
        console.print()
