"""Routes wait while many pods start, and nothing can make them wait for long."""

from types import SimpleNamespace

import pytest

from solvers.controller.http01.burst import LONGEST_WAIT, SIZE, Burst


@pytest.fixture
def rig():
    rig = SimpleNamespace(now=1000.0, woken=[])
    rig.burst = Burst(SimpleNamespace(monotonic=lambda: rig.now), rig.woken.append)
    return rig


def join(rig, count, prefix="key"):
    keys = [f"{prefix}{number:02}" for number in range(count)]
    for key in keys:
        rig.burst.join(key)
    return keys


def test_a_few_pods_are_no_burst(rig):
    assert {rig.burst.hold(key) for key in join(rig, SIZE - 1)} == {0}


@pytest.mark.parametrize("leave", [Burst.pod_settled, Burst.forget])
def test_those_held_are_woken_once_when_few_pods_are_left_starting(rig, leave):
    first, second, *rest = join(rig, SIZE + 1)
    assert {rig.burst.hold(key) for key in rest} == {LONGEST_WAIT}
    leave(rig.burst, first)
    assert rig.woken == []

    leave(rig.burst, second)
    leave(rig.burst, rest[0])

    assert rig.woken == rest
    assert rig.burst.hold(rest[-1]) == 0


def test_new_pods_do_not_lengthen_a_wait_and_neither_does_joining_again(rig):
    key, *_ = join(rig, SIZE)
    rig.now += 20
    join(rig, SIZE, "later")
    rig.burst.join(key)
    assert rig.burst.hold(key) == LONGEST_WAIT - 20
    rig.now += LONGEST_WAIT - 20
    assert rig.burst.hold(key) == 0


def test_stuck_pods_stop_counting(rig):
    join(rig, 3 * SIZE, "stuck")
    rig.now += LONGEST_WAIT - 1
    (key,) = join(rig, 1)
    assert rig.burst.hold(key) == 1
    rig.now += 1
    assert rig.burst.hold(key) == 0


def test_a_challenge_that_already_had_its_pod_never_waits(rig):
    join(rig, SIZE)
    assert rig.burst.hold("adopted") == 0
