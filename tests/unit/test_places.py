from solvers.controller.places import Places
from solvers.model.actions import Place


class Table:
    """Keys are a namespace's letter and a number. It is its own clock."""

    def __init__(self, limit, parked=10, **queued):
        self.time, self.timers, self.woken = 0.0, [], []
        self.places = Places(limit, parked, self, self.woken.append)
        self.keys = [f"{name}{n}" for name, count in queued.items() for n in range(count)]
        self.move(Place.QUEUED, *self.keys)

    def monotonic(self):
        self.time += 1e-6
        return self.time

    def call_later(self, delay, callback):
        self.timers.append((self.time + delay, callback))
        return callback

    def run_timer(self):
        self.time, callback = self.timers.pop()
        callback()

    def move(self, place, *keys):
        for key in keys:
            self.places.move(key, key[0], place)

    def at(self, place):
        return [key for key in self.keys if self.places.place_of(key) is place]


def test_a_namespace_with_nothing_in_flight_is_admitted_one_past_the_limit():
    assert Table(2, a=5, b=2).at(Place.ACTIVE) == ["a0", "a1", "b0"]


def test_a_freed_slot_goes_to_the_namespace_with_least_in_flight():
    table = Table(4, a=9, b=4)
    table.move(Place.NONE, "a0", "a1", "a2", "b0")
    assert table.woken == ["b1", "a4", "b2"]


def test_a_namespaces_last_slot_passes_to_its_own_next_even_past_the_limit():
    table = Table(1, a=3, b=2)
    table.move(Place.NONE, "b0")
    assert table.woken == ["b1"]


def test_slots_that_one_namespace_sits_on_are_shared_after_five_seconds():
    table = Table(6, a=9, b=9)
    table.run_timer()
    assert round(table.time) == 5
    assert table.at(Place.ACTIVE) == ["a2", "a3", "a4", "a5", "b0", "b1", "b2"]
    assert table.at(Place.ASIDE) == ["a0", "a1"]


def test_one_that_leaves_the_queue_is_never_woken():
    table = Table(1, a=3)
    table.move(Place.NONE, "a1", "a0")
    assert table.woken == ["a2"]


def test_past_the_cap_the_oldest_of_the_namespace_with_most_parked_is_evicted():
    table = Table(9, parked=3, a=3, b=1)
    table.move(Place.PARKED, "b0", "a0", "a1", "a2")
    assert table.at(Place.EVICTED) == table.woken == ["a0"]


def test_one_that_rests_returns_only_when_parking_has_room():
    table = Table(9, parked=1, a=3)
    table.move(Place.PARKED, "a0")
    table.move(Place.RETURNING, "a1", "a2")
    assert table.woken == []
    table.move(Place.NONE, "a0")
    assert table.at(Place.PARKED) == table.woken == ["a1"]


def test_waiting_work_frees_slots_but_cannot_pile_up_without_end():
    table = Table(1, parked=2, a=9, b=1)
    table.move(Place.ASIDE, "a0", "a1", "a2")
    assert table.at(Place.ACTIVE) == ["b0"]
    table.move(Place.NONE, "a0")
    assert table.at(Place.ACTIVE) == ["a3", "b0"]
