from solvers.controller.admission import Admission


def admission_with(limit, parked=10, **queued):
    """Keys are a namespace's name and a number."""
    woken = []
    admission = Admission(limit, parked, woken.append)
    keys = [f"{namespace}{n}" for namespace, count in queued.items() for n in range(count)]
    return admission, [key for key in keys if admission.request(key, key[0])], woken


def test_a_namespace_with_nothing_in_flight_is_admitted_one_past_the_limit():
    _, admitted, _ = admission_with(2, a=5, b=2)
    assert admitted == ["a0", "a1", "b0"]


def test_a_freed_slot_goes_to_the_namespace_with_least_in_flight():
    admission, _, woken = admission_with(4, a=9, b=4)
    for key in ("a0", "a1", "a2", "b0"):
        admission.release(key)
    assert woken == ["b1", "a4", "b2"]


def test_a_namespaces_last_slot_passes_to_its_own_next_even_past_the_limit():
    admission, _, woken = admission_with(1, a=3, b=2)
    admission.release("b0")
    assert woken == ["b1"]


def test_parking_frees_the_slot_and_keeps_the_right_to_go_on():
    admission, _, woken = admission_with(1, a=2)
    admission.park("a0")
    assert woken == ["a1"]
    assert admission.request("a0", "a") and admission.is_parked("a0")


def test_past_the_parked_cap_the_oldest_is_evicted_and_queues_last():
    admission, _, woken = admission_with(1, parked=1, a=4)
    admission.park("a0")
    admission.park("a1")
    assert admission.is_evicted("a0") and woken[-1] == "a0"

    admission.release("a0")
    assert not admission.request("a0", "a")
    admission.release("a2")
    admission.release("a3")
    assert woken[-2:] == ["a3", "a0"]


def test_one_that_leaves_the_queue_is_never_woken():
    admission, _, woken = admission_with(1, a=3)
    admission.release("a1")
    admission.release("a0")
    assert woken == ["a2"]


def test_work_that_has_objects_is_admitted_whatever_the_limit():
    admission, _, _ = admission_with(1, a=2)
    assert admission.request("a9", "a", has_objects=True)
