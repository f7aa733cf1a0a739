"""What the scheduled rehearsals have found, counted at each scrape from their statuses."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator

from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from solvers.model.reasons import reason_of
from solvers.model.rehearsal import Prospect, Rehearsal


class RehearsalMetrics(Collector):
    def __init__(self, rehearsals: Callable[[], Iterable[Rehearsal]]) -> None:
        self._rehearsals = rehearsals

    def collect(self) -> Iterator[Metric]:
        counts: Counter[tuple[str, str]] = Counter()
        soonest: dict[str, float] = {}
        for status in (each.status for each in self._rehearsals() if each.scheduled):
            reason = reason_of(status.reason) or ""
            if status.verdict:
                counts[status.verdict, reason] += 1
            if status.verdict is Prospect.WILL_FAIL and status.renewal_time:
                due = status.renewal_time.timestamp()
                soonest[reason] = min(soonest.get(reason, due), due)
        rehearsed = GaugeMetricFamily(
            "acme_solver_rehearsed_certificates",
            "Certificates by the verdict of their scheduled rehearsal.",
            labels=["verdict", "reason"],
        )
        for labels, count in counts.items():
            rehearsed.add_metric(labels, count)
        failing = GaugeMetricFamily(
            "acme_solver_failing_renewal_timestamp_seconds",
            "When the first renewal is due that is predicted to fail for this reason.",
            labels=["reason"],
        )
        for reason, due in soonest.items():
            failing.add_metric([reason], due)
        yield from (rehearsed, failing)
