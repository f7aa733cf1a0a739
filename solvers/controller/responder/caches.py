"""What is watched for the responder. Nothing is, for a way that is not installed."""

from typing import Any

from solvers.http01.bridge_objects import SERVICE_NAME_LABEL, replicas_in
from solvers.kube import kinds
from solvers.kube.cache import Cache
from solvers.model.challenge import INSTALL_LABEL
from solvers.model.resources import Endpoint
from solvers.model.settings import Settings
from solvers.model.ways import RESPONDER, TOKEN_PAGES, Way


class ResponderCaches:
    def __init__(self, settings: Settings) -> None:
        own = [settings.lease_namespace]
        self.pages = {name: Cache(kinds.CONFIG_MAP.only(name), own) for name in TOKEN_PAGES}
        self.own_slices = Cache(kinds.ENDPOINT_SLICE, own, {SERVICE_NAME_LABEL: RESPONDER})
        self.bridge_slices = Cache(
            kinds.ENDPOINT_SLICE,
            settings.namespaces,
            {INSTALL_LABEL: settings.install_id, SERVICE_NAME_LABEL: None},
        )
        self.watched: list[Cache[Any]] = []
        if settings.ways_offered - {Way.POD}:
            self.watched += [*self.pages.values(), self.own_slices]
        if Way.SHARED in settings.ways_offered:
            self.watched.append(self.bridge_slices)

    @property
    def replicas(self) -> tuple[Endpoint, ...]:
        return replicas_in(self.own_slices)

    @property
    def ready_replicas(self) -> tuple[Endpoint, ...]:
        return tuple(replica for replica in self.replicas if replica.ready)
