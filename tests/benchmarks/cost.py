"""The controller's CPU and writes for one challenge, beside the release that `--earlier` names."""

from functools import partial

from tests.benchmarks.harness import in_turns, main
from tests.lab.issuer import http01, rfc2136


async def _beside_earlier(bench, solver, names, runs):
    contenders = [bench.ours, bench.earlier] if bench.options.earlier else [bench.ours]
    runners = [partial(each, solver, names, runs=runs) for each in contenders]
    ours, *others = await in_turns(bench.rounds(3), *runners)
    for other in others:
        print(f"  Of {other.label}: {ours.cpu / other.cpu:.0%} of the CPU,", end=" ")
        print(f"{ours.writes / other.writes:.0%} of the writes")


async def http(bench):
    """HTTP-01 challenges, one at a time."""
    await _beside_earlier(bench, http01(), 1, runs=5)


async def dns(bench):
    """100 DNS-01 challenges at once."""
    await _beside_earlier(bench, rfc2136(), 100, runs=1)


if __name__ == "__main__":
    main([http, dns], node="light")
