"""Asks the controller for a Rehearsal of each Certificate, and leaves none of them behind."""

import asyncio
import secrets
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple

from solvers.clock import Clock
from solvers.diagnosis.forecast import Forecast, Renewal
from solvers.kube import kinds
from solvers.kube.api import Api
from solvers.kube.errors import ApiError
from solvers.model import limits
from solvers.model.reasons import Reason
from solvers.model.rehearsal import COMMAND_LABEL, Prospect, Rehearsal, RehearsalStatus
from solvers.model.resources import Untyped
from solvers.model.text import printable
from solvers.rules.rehearsal.plan import names_of, times_of

_MISSING_CRD = (
    "The cluster has no Rehearsal resource. Install acme-solver, or after an upgrade run: "
    "kubectl apply --server-side --force-conflicts -f manifests/chart/crds"
)


class _Open(NamedTuple):
    certificate: Untyped
    rehearsal: Rehearsal
    since: float


async def find_certificates(api: Api, namespace: str, name: str | None) -> list[Untyped]:
    """`name` is that of a Certificate, or else a domain of some."""
    try:
        found = await api.list(kinds.CERTIFICATE.untyped(), namespace)
    except ApiError as error:
        if error.status == 403:
            hidden = f"certificates in {namespace}" if namespace else "certificates cluster-wide"
            hint = "Give a namespace of yours with -n."
            raise ApiError(403, f"Your rights do not cover {hidden}. {hint}") from None
        if error.status == 404:
            raise ApiError(404, "cert-manager is not installed in this cluster.") from None
        raise
    if name is None:
        return found
    wanted = name.lower().removeprefix("certificate/").removesuffix(".")
    named = [each for each in found if each.metadata.name == wanted]
    if matching := named or [each for each in found if wanted in names_of(each)]:
        return matching
    where = f"namespace {namespace}" if namespace else "any namespace"
    raise ApiError(404, f"No Certificate in {where} has the name or domain {printable(name, 253)}.")


class Rehearsing:
    def __init__(self, api: Api, scope: str, patience: float, clock: Clock) -> None:
        self._api, self._scope, self._patience, self._clock = api, scope, patience, clock
        self._label = secrets.token_hex(4)
        self._open: dict[str, _Open] = {}
        self._done: list[Renewal] = []
        self._silent: set[str] = set()
        self._heard_at = clock.monotonic()
        self._refusals: list[ApiError] = []

    async def run(
        self, certificates: Sequence[Untyped], show: Callable[[Sequence[Renewal]], None]
    ) -> Forecast:
        """`show` is given those that have ended so far."""
        waiting, asking = deque(certificates), None
        try:
            while waiting or self._open:
                show(self._done)
                count = min(len(waiting), limits.REHEARSALS_OPEN_AT_ONCE - len(self._open))
                asking = asyncio.gather(*(self._ask(waiting.popleft()) for _ in range(count)))
                # One that is cancelled on its way would be made all the same.
                await asyncio.shield(asking)
                if self._open:
                    await self._clock.sleep(limits.VERDICT_POLL)
                    await self._collect()
        finally:
            if asking:
                await asyncio.wait([asking])
            await asyncio.gather(*map(self._close, list(self._open)))
        if self._refusals and len(self._refusals) == len(certificates):
            raise self._refusals[0]
        return Forecast.of(self._done)

    async def _ask(self, certificate: Untyped) -> None:
        meta = certificate.metadata
        if meta.namespace in self._silent:
            self._unanswered(certificate)
            return
        manifest = {
            "metadata": {
                "generateName": f"{meta.name[:200].rstrip('.-')}-",
                "namespace": meta.namespace,
                "labels": {COMMAND_LABEL: self._label},
            },
            "spec": {"certificateName": meta.name, "patience": f"{self._patience:.0f}s"},
        }
        try:
            made = await self._api.create(kinds.REHEARSAL, manifest)
        except ApiError as error:
            refusal = ApiError(404, _MISSING_CRD) if error.status == 404 else error
            self._refusals.append(refusal)
            reason = Reason.ACCESS_DENIED if error.status == 403 else Reason.KUBERNETES_UNAVAILABLE
            self._untested(certificate, reason, refusal.message)
        else:
            self._open[made.metadata.uid] = _Open(certificate, made, self._clock.monotonic())

    async def _collect(self) -> None:
        listed = await self._api.list(
            kinds.REHEARSAL, self._scope, f"{COMMAND_LABEL}={self._label}"
        )
        current, now = {each.metadata.uid: each for each in listed}, self._clock.monotonic()
        stalled = (
            now - self._heard_at
            > self._patience + limits.LONGEST_TRIAL + limits.REHEARSAL_UNANSWERED_AFTER
        )
        ended = []
        for uid, (certificate, _, since) in self._open.items():
            meta, found = certificate.metadata, current.get(uid)
            if found is None:
                self._untested(certificate, Reason.NOT_TESTABLE, "Its Rehearsal was deleted.")
            elif found.finished:
                self._done.append(Renewal.of(meta.namespace, meta.name, found.status))
                self._heard_at = now
            elif stalled or (
                not found.status.reason and now - since > limits.REHEARSAL_UNANSWERED_AFTER
            ):
                self._silent.add(meta.namespace)
                self._unanswered(certificate)
            else:
                continue
            ended.append(uid)
        await asyncio.gather(*map(self._close, ended))

    async def _close(self, uid: str) -> None:
        # The controller deletes any that is left, once it has finished.
        with suppress(ApiError):
            await self._api.delete(kinds.REHEARSAL, self._open[uid].rehearsal.metadata)
        del self._open[uid]

    def _unanswered(self, certificate: Untyped) -> None:
        message = (
            f"No acme-solver answers for namespace {certificate.metadata.namespace}. Install one, "
            "or add to its watchNamespaces."
        )
        self._untested(certificate, Reason.NO_CONTROLLER, message)

    def _untested(self, certificate: Untyped, reason: Reason, message: str) -> None:
        meta, times = certificate.metadata, times_of(certificate)
        status = RehearsalStatus(Prospect.NOT_TESTED, reason, message, not_after=times.not_after)
        self._done.append(Renewal.of(meta.namespace, meta.name, status))
