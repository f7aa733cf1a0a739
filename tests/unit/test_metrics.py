from prometheus_client import CollectorRegistry

from solvers.controller.metrics import Metrics
from solvers.model.challenge import Type
from solvers.model.stage import Stage, Unfinished

STUCK = {"type": "HTTP-01", "stage": "parked", "reason": "QuotaExceeded"}
OLDEST = "acme_solver_oldest_challenge_age_seconds"


def sampler(**options):
    metrics = Metrics(CollectorRegistry(), **options)
    metrics.census = lambda: [
        Unfinished(Type.HTTP01, Stage.PARKED, "QuotaExceeded", age, namespace)
        for age, namespace in ((200, "web"), (300, "web"), (400, "shop"))
    ]
    return metrics.registry.get_sample_value


def test_challenges_are_counted_by_namespace_only_when_asked():
    plain, labelled = sampler(), sampler(by_namespace=True)

    assert plain("acme_solver_challenges", STUCK) == 3
    assert plain(OLDEST, {"type": "HTTP-01"}) == 400
    assert labelled("acme_solver_challenges", STUCK | {"namespace": "web"}) == 2
    assert labelled(OLDEST, {"type": "HTTP-01", "namespace": "web"}) == 300
    assert labelled(OLDEST, {"type": "DNS-01", "namespace": ""}) == 0
