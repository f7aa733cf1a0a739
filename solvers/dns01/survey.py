"""Asking every server that the CA may ask, along every CNAME that any of them gives."""

from solvers.dns01.placement import MAX_CNAMES, too_many_cnames
from solvers.dns01.view import View
from solvers.model.journal import Entry
from solvers.model.txt_actions import Survey


async def survey(view: View, entry: Entry) -> Survey:
    # A resolver gives only what is left of the TTL.
    showing, ttl, denied_for = 0, entry.ttl if view.recursive_only else 0, 0
    names, lacking, lacking_at = {entry.origin}, set(), ""
    for _ in range(MAX_CNAMES + 1):
        aliases = set()
        for name in sorted(names)[:MAX_CNAMES]:
            for sighting in await view.read(name):
                if entry.value in sighting.values:
                    showing, ttl = showing + 1, max(ttl, sighting.ttl)
                elif sighting.alias:
                    aliases.add(sighting.alias)
                else:
                    lacking.add(str(sighting.server))
                    lacking_at, denied_for = name, max(denied_for, sighting.denied_for)
        if not (names := aliases):
            return Survey(showing, tuple(sorted(lacking)), lacking_at, ttl, denied_for)
    raise too_many_cnames(entry.origin)
