"""The server's metrics. The DNS engine adds its own to the same registry."""

from collections.abc import Iterator, Mapping

from prometheus_client import (
    CONTENT_TYPE_LATEST,
    CollectorRegistry,
    Counter,
    Gauge,
    ProcessCollector,
    generate_latest,
)
from prometheus_client.core import CounterMetricFamily, Metric
from prometheus_client.registry import Collector

CONTENT_TYPE = CONTENT_TYPE_LATEST


class ServerMetrics:
    def __init__(self, http01_counts: Mapping[str, int]) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        registry.register(_Http01Requests(http01_counts))
        self.api_requests = Counter(
            "acme_solver_api_requests", "API requests.", ["path", "status"], registry=registry
        )
        self.stored = Gauge(
            "acme_solver_stored_answers", "Tokens and TXT values held.", ["type"], registry=registry
        )

    def render(self) -> bytes:
        return generate_latest(self.registry)


class _Http01Requests(Collector):
    """The responder counts in plain integers, since a solver pod has no metrics library."""

    def __init__(self, counts: Mapping[str, int]) -> None:
        self._counts = counts

    def collect(self) -> Iterator[Metric]:
        family = CounterMetricFamily(
            "acme_solver_http01_requests", "Requests to the HTTP-01 port.", labels=["outcome"]
        )
        for outcome, count in self._counts.items():
            family.add_metric([outcome], count)
        yield family
