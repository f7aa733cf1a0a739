"""The challenges that rehearsals have made up. They exist only here, in the leader's memory."""

from collections.abc import Callable

from solvers.model.challenge import Challenge
from solvers.model.outcomes import Done, Failing, Outcome, Waiting


class Trials:
    def __init__(self) -> None:
        self.running: dict[str, Challenge] = {}
        self.outcomes: dict[str, Waiting | Failing] = {}
        self.warnings: dict[str, Failing] = {}
        self.on_news: Callable[[str], None] = lambda _: None
        """Called with the UID of the Rehearsal."""

    def note(self, key: str, outcome: Outcome) -> None:
        if (trial := self.running.get(key)) and not isinstance(outcome, Done):
            before, self.outcomes[key] = self.outcomes.get(key), outcome
            if not before or before.reason is not outcome.reason:
                self.on_news(trial.uid)

    def warn(self, key: str, warning: Failing) -> None:
        if key in self.running:
            self.warnings[key] = warning

    def withdraw(self, key: str) -> None:
        for table in (self.running, self.outcomes, self.warnings):
            table.pop(key, None)
