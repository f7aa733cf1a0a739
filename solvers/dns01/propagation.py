"""Whether the CA would find a value, whichever server it asks."""

from dataclasses import dataclass, field

from solvers.dns01.placement import MAX_CNAMES, too_many_cnames
from solvers.dns01.view import View
from solvers.model.journal import Entry


@dataclass(slots=True)
class Survey:
    """What every server shows, along every CNAME that any of them gives."""

    showing: int = 0
    lacking: list[str] = field(default_factory=list)
    lacking_at: str = ""
    ttl: int = 0
    denied_for: int = 0

    def describe(self, entry: Entry) -> str:
        servers = ", ".join(sorted(set(self.lacking))[:4])
        if self.lacking_at == entry.name:
            return (
                f"The TXT record was written at {entry.name} in zone {entry.zone}, but is not on "
                f"{servers}. If that lasts, check zone transfers, and that the provider holds the "
                "zone that the public sees."
            )
        if entry.name == entry.origin:
            return (
                f"The TXT record was written at {entry.name}, but a CNAME there sends the CA to "
                f"{self.lacking_at}. Follow CNAMEs (cnameStrategy: Follow), or remove that CNAME."
            )
        return (
            f"The TXT record was written at {entry.name}, but on {servers} the name "
            f"{entry.origin} does not lead there. Check its CNAME."
        )


async def survey(view: View, entry: Entry) -> Survey:
    result = Survey()
    names = {entry.origin}
    for _ in range(MAX_CNAMES + 1):
        aliases = set()
        for name in sorted(names)[:MAX_CNAMES]:
            for sighting in await view.read(name):
                if entry.value in sighting.values:
                    result.showing += 1
                    result.ttl = max(result.ttl, sighting.ttl)
                elif sighting.alias:
                    aliases.add(sighting.alias)
                else:
                    result.lacking.append(str(sighting.server))
                    result.lacking_at = name
                    result.denied_for = max(result.denied_for, sighting.denied_for)
        if not (names := aliases):
            return result
    raise too_many_cnames(entry.origin)
