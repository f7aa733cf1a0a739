"""The HTTP-01 part of a journal. It is stored data: add only optional fields."""

import msgspec


class _Stored(msgspec.Struct, rename="camel", frozen=True, omit_defaults=True):
    pass


class Slot(_Stored, frozen=True):
    """The one object that is kept of a kind, and how often it had to be put back."""

    name: str = ""
    uid: str = ""
    settings: str = ""
    """A digest of what it was made from; empty for an adopted object."""
    losses: int = 0
    cause: str = ""
    not_before: float = 0.0


class IngressEdit(_Stored, frozen=True):
    """A path that may have been added to a user's Ingress."""

    name: str
    host: str
    path: str


class Http01Entry(_Stored, frozen=True):
    pod: Slot = Slot()
    service: Slot = Slot()
    route: Slot = Slot()
    edit: IngressEdit | None = None
    exact_path_refused: bool = False
    node_port_refused: bool = False
