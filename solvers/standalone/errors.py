"""The two ways in which the server says no. A message gives the cause and the remedy."""


class SetupError(Exception):
    """A command cannot run as it was configured."""


class Refused(Exception):
    """A request is not carried out. `code` is a stable word and `status` the HTTP status."""

    def __init__(self, status: int, code: str, message: str) -> None:
        super().__init__(f"{code}: {message}")
        self.status = status
        self.code = code
        self.message = message
