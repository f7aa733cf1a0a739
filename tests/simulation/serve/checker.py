"""What `serve` promises, checked from outside: by its replies, and by the calls to the provider."""

from collections import defaultdict

from tests.simulation.guarantees import CONVERGES, NOTHING_LEFT, NOTHING_TOUCHED, RUNS
from tests.simulation.zone import FOREIGN, SETTLE

NEVER_LIES = "a 200 means that the value was written"
NEVER_LOSES = "a value stays until its cleanup or expiry"


class Checker:
    def __init__(self, world):
        self._world = world
        self._wanted_until = {}
        self._erased_at = defaultdict(list)
        self._unacknowledged = set()

    def on_present(self, key):
        until = self._world.loop.now + self._world.config.lifetime
        self._wanted_until.setdefault(key, until)

    def on_cleanup(self, key):
        if key in self._wanted_until:
            self._wanted_until[key] = 0.0

    def on_erased(self, key):
        self._erased_at[key].append(self._world.loop.now)

    def on_acknowledged(self, server, key, asked_at, waited):
        (name, value), zone = key, self._world.zone
        was_there = value in zone.values(name, lag=self._world.loop.now - asked_at) or any(
            value in values for at, values in zone.history[name] if at >= asked_at
        )
        # A look at DNS cannot know of a removal that has not reached the name servers yet.
        just_erased = any(at >= asked_at - SETTLE for at in self._erased_at[key])
        # The write of a request that timed out may serve the next one, but only that.
        is_news = (server, key) in self._unacknowledged
        self._unacknowledged.discard((server, key))
        if not (was_there or is_news or (waited and just_erased)):
            self._world.fail(NEVER_LIES, f"{value} is not at {name}")
        if waited and not just_erased and value not in zone.everywhere(name):
            self._world.fail(NEVER_LIES, f"the CA may not see {value} at {name}")

    def on_provider_call(self, server, action, records):
        for record in records:
            until = self._wanted_until.get((record.name, record.value))
            if until is None:
                self._world.fail(NOTHING_TOUCHED, f"{action} of {record.value} at {record.name}")
            elif action == "remove" and self._world.loop.now < until:
                self._world.fail(NEVER_LOSES, f"{server.name} removes {record.value}")

    def on_provider_write(self, action, record, sent_at):
        if action == "remove":
            self.on_erased((record.name, record.value))
        else:
            self._unacknowledged.add((self._world.actor, (record.name, record.value)))

    def on_txt_answer(self, *answer):
        pass

    def on_log(self, server, message, fields):
        self._world.note(server.name, "logs", message, fields.get("cause", ""))
        if fields.get("exc_info") or message.startswith("Giving up"):
            self._world.fail(RUNS, f"{message}: {fields['cause']}")

    def require_nothing_left(self):
        world = self._world
        for name in world.names:
            if (values := world.zone.values(name)) != (FOREIGN,):
                broken = NOTHING_LEFT if FOREIGN in values else NOTHING_TOUCHED
                world.fail(broken, f"{name} holds {values}")
        if rows := world.rows():
            world.fail(NOTHING_LEFT, f"the store holds {rows}")
        if any(server.running.services.keeper.count() for server in world.ready()):
            world.fail(CONVERGES, "a server still remembers a value")
