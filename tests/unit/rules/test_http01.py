"""In a burst, the Service and route wait for the challenge's own pod, and for nothing else."""

from solvers.model.actions import ReadLive
from solvers.model.http01_options import read_http01_settings
from solvers.model.journal import Http01Entry, Slot
from solvers.rules import http01
from tests.unit.rules.given import CHALLENGE, gist, journal, pod, slot, table, work

STARTING, READY, STUCK = pod(ready=False), pod(), pod(ready=False, age=600)


@table(
    {
        "alone, they are made while the pod starts": (False, STARTING, Slot(), "Service"),
        "in a burst, they wait for it": (True, STARTING, Slot(), "Waiting PodStarting"),
        "and follow once it is ready": (True, READY, Slot(), "Service"),
        "or cannot start": (True, STUCK, Slot(), "Service"),
        "a repair does not wait": (True, STARTING, Slot(losses=1), "Service"),
    }
)
def test_what_follows_the_pod(case):
    in_burst, own, service, expected = case
    entry = Http01Entry(pod=slot(own), service=service)
    step = http01.present(
        work(pods=[own], journal=journal(http01=entry)),
        read_http01_settings(CHALLENGE.solver_config, {}),
        ca_has_started=False,
        in_burst=in_burst,
    )
    assert (step.kind if isinstance(step, ReadLive) else gist(step)) == expected
