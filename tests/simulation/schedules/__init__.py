"""The random schedule that a seed stands for. Most are small; a few are crowded or hours long."""

from tests.simulation.schedules import (
    blindness,
    lasting,
    leftovers,
    neighbours,
    passing,
    restraint,
    ways,
)

# Each with its share in a thousand.
SCHEDULES = {
    passing.skirmish: 666,
    ways.responder_skirmish: 115,
    ways.responder_siege: 10,
    passing.crowd: 15,
    lasting.siege: 45,
    lasting.crowded_siege: 10,
    lasting.outage: 30,
    neighbours.bad_neighbour: 30,
    neighbours.freed_slots: 10,
    neighbours.parked_neighbour: 3,
    neighbours.contested_slots: 3,
    restraint.rate_limited: 3,
    restraint.overwritten_status: 3,
    restraint.contended_quota: 3,
    restraint.clock_far_ahead: 3,
    restraint.churning_parking: 3,
    restraint.rival_left_on: 3,
    blindness.dead_watches: 5,
    blindness.lost_api_server: 5,
    blindness.lost_rights: 5,
    blindness.deleted_namespace: 5,
    blindness.restored_backup: 5,
    leftovers.impossible_journal: 10,
    leftovers.inherited_finalizer: 10,
}


async def schedule(world, chosen=None, **narrowing):
    drawn = world.random.choices(list(SCHEDULES), SCHEDULES.values())[0]
    world.title = (chosen or drawn).__name__
    await (chosen or drawn)(world, **narrowing)
