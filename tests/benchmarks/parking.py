"""The pods that hopeless challenges get over two hours, on a clock that skips the waits."""

import logging
from collections import Counter

import structlog

from tests.benchmarks.harness import main
from tests.integration.embedded import embedding
from tests.lab.audit import Audit
from tests.lab.issuer import Issuer, http01
from tests.lab.waiting import eventually

MAX_PARKED = 5
CHALLENGES = 10 * MAX_PARKED
_WINDOWS, _WINDOW_MINUTES = 6, 20
_STEP_SECONDS = 15


async def unschedulable(bench):
    """Ten times --max-parked challenges whose pods fit no node."""
    structlog.configure(wrapper_class=structlog.make_filtering_bound_logger(logging.ERROR))
    async with bench.install() as install, embedding(install) as embed:
        (tenant,), audit = install.tenants, Audit()
        nowhere = http01(podTemplate={"spec": {"nodeSelector": {"pool": "none"}}})
        issuer, hosts = await Issuer.create(tenant, nowhere), tenant.hosts(CHALLENGES)
        for first in range(0, CHALLENGES, 10):
            await issuer.order(*hosts[first : first + 10])
        running = await embed(f"--max-parked={MAX_PARKED}")
        await eventually(lambda: audit.creates("pods", tenant.namespace))
        totals, most, mark = [], [], 0
        for window in range(_WINDOWS):
            await running.pass_time(_WINDOW_MINUTES * 60, _STEP_SECONDS)
            made = Counter(e.name for e in audit.creates("pods", tenant.namespace, since=mark))
            mark = audit.mark()
            totals.append(made.total())
            most.append(max(made.values(), default=0))
            print(
                f"  until minute {(window + 1) * _WINDOW_MINUTES:3}:"
                f" {totals[-1] / CHALLENGES:.2f} pods each, at most {most[-1]} for one"
            )
        later = sum(totals[2:]) / len(totals[2:])
        met = max(most[1:]) <= 1 and (later < totals[1] or not later)
        print(f"  {'Met' if met else 'MISSED'}: at most one in the second 20 minutes, then fewer")


if __name__ == "__main__":
    main([unschedulable], node="light")
