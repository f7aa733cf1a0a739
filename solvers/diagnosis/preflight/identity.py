"""The controller's ServiceAccount: what it may do, and which cloud identity it carries."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import msgspec

from solvers.diagnosis.chain import Link, State
from solvers.diagnosis.reader import Hidden, Reader
from solvers.diagnosis.remedies import helm_upgrade
from solvers.kube import kinds
from solvers.kube.errors import ApiError
from solvers.kube.kinds import Kind
from solvers.kube.sources import KINDS
from solvers.model.challenge import Source
from solvers.model.fields import dig
from solvers.model.reasons import Reason
from solvers.model.resources import Object
from solvers.model.settings import Settings
from solvers.model.ways import TOKEN_PAGES, Way

_REVIEWS = "/apis/authorization.k8s.io/v1/"


class Right(NamedTuple):
    verb: str
    group: str
    resource: str
    namespace: str = ""
    name: str = ""

    def __str__(self) -> str:
        where = f" in {self.namespace}" if self.namespace else ""
        return f"{self.verb} {self.resource}{self.group and '.'}{self.group}{where}"


@dataclass(frozen=True)
class Identity:
    reader: Reader
    namespace: str
    name: str
    is_ours: bool
    """Whether this process runs as that ServiceAccount, as it does in the chart's Job."""
    exists: bool
    annotations: dict[str, str] | None
    """None if they are hidden."""

    @classmethod
    async def find(cls, reader: Reader, namespace: str, name: str) -> "Identity":
        is_ours = reader.user == f"system:serviceaccount:{namespace}:{name}"
        with suppress(Hidden):
            found = await reader.get(kinds.SERVICE_ACCOUNT, namespace, name)
            annotations = found.metadata.annotations if found else {}
            return cls(reader, namespace, name, is_ours, found is not None, annotations)
        return cls(reader, namespace, name, is_ours, True, None)

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"

    async def may(self, right: Right) -> bool | None:
        """None if the user may not ask."""
        resource, _, subresource = right.resource.partition("/")
        attributes = right._asdict() | {"resource": resource, "subresource": subresource}
        spec: dict[str, object] = {"resourceAttributes": attributes}
        if not self.is_ours:
            everyone = "system:serviceaccounts"
            spec["user"] = f"system:serviceaccount:{self.namespace}:{self.name}"
            spec["groups"] = [everyone, f"{everyone}:{self.namespace}", "system:authenticated"]
        path = _REVIEWS + "self" * self.is_ours + "subjectaccessreviews"
        try:
            reply = await self.reader.api.post(path, {"spec": spec})
        except ApiError as error:
            if error.status != 403:
                raise
            self.reader.hidden.add("subjectaccessreviews")
            return None
        return dig(msgspec.json.decode(reply), "status", "allowed") is True

    async def grant_link(self, right: Right, fix: list[str]) -> Link:
        link = Link("Grant", str(right), State.OK)
        if (allowed := await self.may(right)) is None:
            link.state = State.UNSEEN
        elif not allowed:
            link.fix = fix
            cause = f"The ServiceAccount {self} may not {right}."
            link.fail(Reason.ACCESS_DENIED, cause, State.BROKEN if self.exists else State.WARNING)
        return link

    async def own_link(self, settings: Settings) -> Link:
        """Whether it has the rights that the chart gives."""
        link = Link("ServiceAccount", str(self), State.OK, "has the controller's rights")
        if not self.exists:
            link.state, link.detail = State.UNSEEN, "not installed yet"
            return link
        answers = {right: await self.may(right) for right in _needed(settings)}
        if None in answers.values():
            link.state, link.detail = State.UNSEEN, ""
        elif lacking := [str(right) for right, allowed in answers.items() if not allowed]:
            link.detail = ""
            more = f", and {len(lacking) - 4} more" if len(lacking) > 4 else ""
            link.fail(Reason.ACCESS_DENIED, f"{self} may not {', '.join(lacking[:4])}{more}.")
            link.fix = [
                "# If it is meant for some namespaces only, pass each here with -n. Otherwise",
                "# restore the chart's roles",
                helm_upgrade(self.namespace),
            ]
        return link


def _needed(settings: Settings) -> Iterator[Right]:
    """A sample of each of the chart's rules, enough to show one that is missing.

    Secrets may be granted by name, so `secret_link` asks about each one that an issuer names.
    """

    def right(verb: str, kind: Kind[Object], namespace: str, subresource: str = "") -> Right:
        return Right(
            verb, kind.api_version.rpartition("/")[0], kind.plural + subresource, namespace
        )

    for verb in ("watch", "create", "update", "delete"):
        yield right(verb, kinds.LEASE, settings.lease_namespace)
    for namespace in settings.namespaces or ("",):
        for source in sorted(settings.sources):
            yield right("watch", KINDS[source], namespace)
            if not settings.rehearse_only:
                yield right("patch", KINDS[source], namespace, "/status")
        for kind in (kinds.POD, kinds.SERVICE, kinds.INGRESS, kinds.HTTP_ROUTE):
            if kind.name in settings.solver_kinds:
                yield from (right(verb, kind, namespace) for verb in ("watch", "create", "delete"))
        if Way.SHARED in settings.ways_offered:
            yield from (right(v, kinds.ENDPOINT_SLICE, namespace) for v in ("watch", "create"))
        if Source.CERT_MANAGER in settings.sources:
            yield right("watch", kinds.ISSUER, namespace)
    if Source.CERT_MANAGER in settings.sources:
        yield right("watch", kinds.CLUSTER_ISSUER, "")
    if settings.ways_offered - {Way.POD}:
        yield right("watch", kinds.ENDPOINT_SLICE, settings.lease_namespace)
        yield Right("patch", "", kinds.CONFIG_MAP.plural, settings.lease_namespace, TOKEN_PAGES[0])
