"""OpenShift admits an Ingress with `pathType: Exact`, and then makes no Route for it."""

import asyncio
import math

from solvers.controller.solver import Term
from solvers.kube import kinds
from solvers.kube.errors import ApiError

_CONTROLLER = "openshift.io/ingress-to-route"
_REMEMBERED_FOR = 600.0


class OpenShiftRouter:
    def __init__(self, term: Term) -> None:
        self._term = term
        self._turn = asyncio.Lock()
        self._installed = False
        self._asked_at = -math.inf

    async def is_installed(self) -> bool:
        async with self._turn:
            if (now := self._term.clock.monotonic()) - self._asked_at > _REMEMBERED_FOR:
                try:
                    classes = await self._term.api.list(kinds.INGRESS_CLASS)
                except ApiError as error:
                    if error.status != 403:
                        raise
                    classes = []
                self._installed = any(c.spec.get("controller") == _CONTROLLER for c in classes)
                self._asked_at = now
            return self._installed
