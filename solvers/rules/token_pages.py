"""The writes that leave the responder's ConfigMaps holding the live tokens, and no others."""

from collections.abc import Collection, Mapping

from solvers.model import limits
from solvers.model.limits import COMFORTABLE_PAGE_BYTES, FULL_PAGE_BYTES

Page = Mapping[str, str]


def plan_pages(
    pages: Mapping[str, Page], wanted: Mapping[str, Collection[str]]
) -> dict[str, dict[str, str | None]]:
    """A merge patch for each page that needs one. What does not fit is left for the next plan.

    Of several answers that are wanted under one key, the one that is being served stays: a
    tenant that learns another's token must not be able to spoil it.
    """
    patches: dict[str, dict[str, str | None]] = {name: {} for name in pages}
    sizes = dict.fromkeys(pages, 0)
    placed = set()
    for name, page in pages.items():
        for key, answer in page.items():
            if key in placed or answer not in wanted.get(key, ()):
                patches[name][key] = None
            else:
                placed.add(key)
                sizes[name] += limits.BYTES_BESIDE_AN_ANSWER + len(answer)
    if pages:
        target = min(pages, key=lambda name: max(sizes[name], COMFORTABLE_PAGE_BYTES))
        for key, answers in wanted.items():
            if key not in placed:
                answer = next(iter(answers))
                sizes[target] += limits.BYTES_BESIDE_AN_ANSWER + len(answer)
                if sizes[target] > FULL_PAGE_BYTES:
                    break
                patches[target][key] = answer
    return {name: patch for name, patch in patches.items() if patch}
