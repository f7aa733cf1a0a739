"""The server's metrics. The DNS engine adds its own to the same registry."""

import collections
from collections.abc import Iterator, Mapping

from prometheus_client import CollectorRegistry, Counter, Gauge, ProcessCollector
from prometheus_client.core import CounterMetricFamily, Metric
from prometheus_client.registry import Collector


class ServerMetrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.http01_requests: dict[str, int] = {}
        self.dns_replies: collections.Counter[str] = collections.Counter()
        for tally in (
            ("http01_requests", "Requests to the HTTP-01 port.", "outcome", self.http01_requests),
            ("dns_replies", "Replies of the built-in DNS.", "rcode", self.dns_replies),
        ):
            registry.register(_Tally(*tally))
        self.api_requests = Counter(
            "acme_solver_api_requests", "API requests.", ["path", "status"], registry=registry
        )
        self.stored = Gauge(
            "acme_solver_stored_answers", "Tokens and TXT values held.", ["type"], registry=registry
        )


class _Tally(Collector):
    """The CA's requests are counted in plain integers, which cost far less than a `Counter`."""

    def __init__(self, name: str, meaning: str, label: str, counts: Mapping[str, int]) -> None:
        self._name, self._meaning, self._label, self._counts = name, meaning, label, counts

    def collect(self) -> Iterator[Metric]:
        name = f"acme_solver_{self._name}"
        family = CounterMetricFamily(name, self._meaning, labels=[self._label])
        for value, count in self._counts.items():
            family.add_metric([value], count)
        yield family
