"""The controller's metrics. Unless asked for, no label holds a name, so the series stay bounded."""

from collections import Counter as Tally
from collections.abc import Callable, Iterable, Iterator

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from solvers.model.challenge import Type, Verdict
from solvers.model.stage import Unfinished
from solvers.model.ways import RESPONDER_PORTS, Way

_SECONDS_TO_VALID = (1, 2, 5, 10, 30, 60, 120, 300, 600, 1800, 3600)


class Metrics(Collector):
    def __init__(self, registry: CollectorRegistry, by_namespace: bool = False) -> None:
        def counter(name: str, text: str, *labels: str) -> Counter:
            return Counter(f"acme_solver_{name}", text, labels, registry=registry)

        self.registry = registry
        self._by_namespace = by_namespace
        self.census: Callable[[], Iterable[Unfinished]] = tuple
        """Counted at each scrape, so the series of a finished challenge go with it."""
        self.responder: Callable[[], tuple[int, list[Way]]] | None = None
        """The leader's count of its ready replicas, and the way of each live token."""
        self.finished = counter("challenges_finished", "Challenges ended.", "type", "state")
        self.pods_created = counter("pods_created", "Solver pods created.")
        self.duplicates_removed = counter("duplicates_removed", "Surplus objects deleted.", "kind")
        self.ca_calls = counter("ca_calls", "Calls to the CA.", "call", "outcome")
        self.conflicts = counter("conflicts", "Writes that met a newer object, and were retried.")
        self.leftover_records = counter("leftover_records", "TXT values that could not be removed.")
        self.time_to_valid = Histogram(
            "acme_solver_time_to_valid_seconds",
            "From a challenge's creation to valid, or to Ready for a SolverChallenge.",
            ["type"],
            buckets=_SECONDS_TO_VALID,
            registry=registry,
        )
        self.leader = Gauge("acme_solver_leader", "1 on the active replica.", registry=registry)
        self.standing_down = Gauge(
            "acme_solver_standing_down",
            "1 while cert-manager's own challenges controller is running.",
            registry=registry,
        )
        # A rate over a series that is born at 1 would miss the first event.
        for type_ in Type:
            self.time_to_valid.labels(type_)
            for state in Verdict:
                self.finished.labels(type_, state)
        registry.register(self)

    def collect(self) -> Iterator[Metric]:
        tally: Tally[tuple[str, ...]] = Tally()
        scope = ["namespace"] * self._by_namespace
        ages: dict[tuple[str, ...], float] = {(type_, *[""] * len(scope)): 0 for type_ in Type}
        for each in self.census():
            where = [each.namespace] * len(scope)
            tally[each.type, each.stage, each.reason, *where] += 1
            ages[each.type, *where] = max(each.age, ages.get((each.type, *where), 0))
        counts = GaugeMetricFamily(
            "acme_solver_challenges",
            "Unfinished challenges.",
            labels=["type", "stage", "reason", *scope],
        )
        for labels, count in tally.items():
            counts.add_metric(labels, count)
        yield counts
        oldest = GaugeMetricFamily(
            "acme_solver_oldest_challenge_age_seconds",
            "Age of the oldest unfinished challenge; 0 with none.",
            labels=["type", *scope],
        )
        for labels, age in ages.items():
            oldest.add_metric(labels, age)
        yield oldest
        if self.responder:
            ready, ways = self.responder()
            name = "acme_solver_responder"
            yield GaugeMetricFamily(f"{name}_replicas", "The responder's ready replicas.", ready)
            tokens = GaugeMetricFamily(f"{name}_tokens", "Its live tokens.", labels=["way"])
            for way in RESPONDER_PORTS:
                tokens.add_metric([way], ways.count(way))
            yield tokens
