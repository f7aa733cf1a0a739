"""Asking every server that the CA may ask, along every CNAME that any of them gives."""

from solvers.dns01.placement import too_many_cnames
from solvers.dns01.view import View
from solvers.model import limits
from solvers.model.journal import Entry
from solvers.model.txt_actions import Survey


async def survey(view: View, entry: Entry) -> Survey:
    showing = ttl = denied_for = 0
    names, lacking, lacking_at = {entry.origin}, set(), ""
    for _ in range(limits.MAX_CNAMES + 1):
        aliases = set()
        for name in sorted(names)[: limits.MAX_CNAMES]:
            for sighting in await view.read(name):
                if entry.value in sighting.values:
                    showing += 1
                    # A resolver gives only what is left of the TTL.
                    ttl = max(ttl, sighting.ttl, entry.ttl if sighting.from_resolver else 0)
                elif sighting.alias:
                    aliases.add(sighting.alias)
                else:
                    note = sighting.remark and f" ({sighting.remark})"
                    lacking.add(f"{sighting.server}{note}")
                    lacking_at, denied_for = name, max(denied_for, sighting.denied_for)
        if not (names := aliases):
            return Survey(showing, tuple(sorted(lacking)), lacking_at, ttl, denied_for)
    raise too_many_cnames(entry.origin)
