"""How a call to the API server fails."""


class ApiError(Exception):
    """The API server refused. `status` is 0 when no answer came, so a write may have landed."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status
        self.message = message


class Conflict(ApiError):
    """What the caller saw is out of date. It is routine: read again and decide again."""


class ConfigUnusable(Exception):
    """There is no way to reach a cluster. The message says what to change."""
