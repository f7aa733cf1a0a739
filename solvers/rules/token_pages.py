"""The writes that leave the responder's ConfigMaps holding the live tokens, and no others."""

from collections import Counter
from collections.abc import Collection, Mapping
from typing import NamedTuple

from solvers.model import limits
from solvers.model.challenge import Source
from solvers.model.limits import COMFORTABLE_PAGE_BYTES, FULL_PAGE_BYTES
from solvers.model.ways import TOKEN_PAGES

Page = Mapping[str, str]


class Bid(NamedTuple):
    """The answer that one challenge wants under a token key."""

    answer: str
    namespace: str
    source: Source


def allot(pages: Mapping[str, Page], bids: Mapping[str, Collection[Bid]]) -> dict[str, str]:
    """The answer that is to stand under each key. A key beyond its namespace's share is left out.

    A namespace gets more only while it holds no more than stays free, so each that floods the
    responder takes half of what the others left. What is being served is never put out for room,
    nor for a rival's answer: a tenant that learns another's token must not be able to spoil it.
    """
    served = {key: answer for page in pages.values() for key, answer in page.items()}
    allotted: dict[str, str] = {}
    held: Counter[str] = Counter()
    free = len(TOKEN_PAGES) * FULL_PAGE_BYTES
    # Whoever writes a SolverChallenge chooses its token, and may have copied it.
    foremost = {
        key: [bid for bid in rivals if bid.source is Source.CERT_MANAGER] or rivals
        for key, rivals in bids.items()
    }
    for in_place in (True, False):
        for key, rivals in foremost.items():
            for bid in rivals:
                if key in allotted or (served.get(key) == bid.answer) is not in_place:
                    continue
                size = limits.BYTES_BESIDE_AN_ANSWER + len(bid.answer)
                if in_place or held[bid.namespace] <= free - size:
                    allotted[key] = bid.answer
                    held[bid.namespace] += size
                    free -= size
    return allotted


def plan_pages(
    pages: Mapping[str, Page], wanted: Mapping[str, str]
) -> dict[str, dict[str, str | None]]:
    """A merge patch for each page that needs one. What does not fit is left for the next plan."""
    patches: dict[str, dict[str, str | None]] = {name: {} for name in pages}
    sizes = dict.fromkeys(pages, 0)
    placed = set()
    for name, page in pages.items():
        for key, answer in page.items():
            if key in placed or answer != wanted.get(key):
                patches[name][key] = None
            else:
                placed.add(key)
                sizes[name] += limits.BYTES_BESIDE_AN_ANSWER + len(answer)
    if pages:
        target = min(pages, key=lambda name: max(sizes[name], COMFORTABLE_PAGE_BYTES))
        for key, answer in wanted.items():
            if key not in placed:
                sizes[target] += limits.BYTES_BESIDE_AN_ANSWER + len(answer)
                if sizes[target] > FULL_PAGE_BYTES:
                    break
                patches[target][key] = answer
    return {name: patch for name, patch in patches.items() if patch}
