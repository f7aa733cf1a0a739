"""Asking each replica of the responder for a token, straight at its address."""

import asyncio
from collections.abc import Sequence
from urllib.parse import urlsplit

from solvers.clock import Clock
from solvers.http01.fetch import Dial, FetchFailed, fetch
from solvers.http01.objects import challenge_url
from solvers.model import limits
from solvers.model.challenge import Challenge
from solvers.model.resources import Endpoint


async def roll_call(
    clock: Clock, challenge: Challenge, replicas: Sequence[Endpoint], port: int
) -> list[bool | None]:
    """Whether each one has the answer; None for one that cannot be reached."""
    url = urlsplit(challenge_url(challenge.dns_name, challenge.token))

    async def ask(replica: Endpoint) -> bool | None:
        # Its watch brings the token at about the moment that our write returns.
        for pause in (*limits.ROLL_CALL_PAUSES, None):
            try:
                page = await fetch(url, Dial(replica.address, port), limits.ROLL_CALL_TIMEOUT)
            except FetchFailed:
                return None
            if page.body == challenge.answer.encode()[: limits.ANSWER_BODY_BYTES]:
                return True
            if pause:
                await clock.sleep(pause)
        return False

    return await asyncio.gather(*map(ask, replicas))
