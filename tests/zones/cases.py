"""From a seed to a name, the zones and aliases on the way to its TXT value, and their servers.

A case does not say whether the CA would find the value. Only Unbound does.
"""

import base64
import random
from dataclasses import dataclass, field

TLD = "test"
PREFIX = "_acme-challenge."

# A server's name says how it behaves, in every zone that lists it.
SOUND = ("one", "two", "three", "ipv6", "truncating")
ODD = {
    "lagging": 5,  # It has all but the value.
    "lagging-ipv6": 1,
    "outdated": 4,  # It also lacks the aliases and delegations that lead there.
    "stripping": 2,  # It has the value, and no signatures.
    "refusing": 2,
    "failing": 2,
    "referring": 2,  # The TLD's server, which refers to the zone again.
    "root": 1,  # It refers upwards.
    "closed": 2,
    "silent": 0.4,
    "unresolvable": 2,
}
DNSSEC = {
    "": 12,
    "signed": 10,
    "no DS": 1,
    "DS of an unknown algorithm": 0.7,
    "DS of another key": 0.7,
    "DS and no keys": 0.7,
    "expired": 0.7,
    "changed after signing": 0.7,
}


@dataclass
class Host:
    name: str
    server: str
    glue: str
    """The server whose address the parent gives, if the name is inside the zone."""


@dataclass
class Zone:
    name: str
    parent: "Zone | None"
    dnssec: str
    in_parent: list = field(default_factory=list)
    in_zone: list = field(default_factory=list)
    records: list = field(default_factory=list)
    recent: list = field(default_factory=list)
    """What an outdated server lacks."""
    written: list = field(default_factory=list)

    @property
    def servers(self):
        return {s for host in self.in_parent + self.in_zone for s in (host.server, host.glue)}


class Case:
    def __init__(self, seed):
        self.seed, self._random = seed, random.Random(seed)
        self.zones, self.traits = [], set()
        self.value = base64.urlsafe_b64encode(self._random.randbytes(32)).decode()[:43]
        self.through_wildcard = False
        self._hosting = self._zone(f"hosting{seed}.{TLD}", None, plain=True)
        zone = self._nested(f"site{seed}.{TLD}")
        self.domain = self._random.choice(("", "app.", "a.b.")) + zone.name
        self.origin = PREFIX + self.domain
        self.zone, self.name = self._lead_on(zone)
        if (
            self.domain != zone.name
            and "way: DNAME" not in self.traits
            and self._chance(0.1, "the site's alias is broken")
        ):
            zone.records.append((self.domain, "CNAME", f"{self.domain}."))
        self._write()
        self._note_what_matters()
        self.recursive_only = self._chance(0.15, "recursive-only")
        self.validating = self.recursive_only or self._chance(0.5, "our resolver validates")
        self.looks_early = self._chance(0.4, "a look before the write")

    def _chance(self, odds, trait):
        if happens := self._random.random() < odds:
            self.traits.add(trait)
        return happens

    def _pick(self, weights, kind):
        (picked,) = self._random.choices(list(weights), list(weights.values()))
        if picked:
            self.traits.add(f"{kind}: {picked}")
        return picked

    def _spelt(self, name):
        if self._chance(0.2, "mixed case"):
            name = "".join(self._random.choice((c, c.upper())) for c in name)
        return name + "."

    def _nested(self, name):
        zone = self._zone(name, None)
        while zone.name.count(".") < 4 and self._chance(0.25, "sub-delegation"):
            zone = self._zone(self._random.choice(("sub.", "sub.gap.")) + zone.name, zone)
        return zone

    def _zone(self, name, parent, plain=False):
        zone = Zone(name, parent, self._pick(DNSSEC, "the hosts' DNSSEC" if plain else "DNSSEC"))
        self.zones.append(zone)
        servers = self._random.sample(SOUND, self._random.randint(1, 2))
        if not plain and self._random.random() < 0.4:
            servers.append(self._pick(ODD, "server"))
            if self._chance(0.1, "no sound server"):
                servers = servers[-1:]
        hosts = [self._host(zone, server, plain) for server in servers]
        zone.in_parent, zone.in_zone = list(hosts), list(hosts)
        if plain or len(hosts) == 1:
            return zone
        lists = {"": 7, "parent has more": 2, "zone has more": 1, "disjoint": 1.5, "old glue": 1.5}
        match self._pick(lists, "NS"):
            case "parent has more":
                zone.in_zone.pop()
            case "zone has more":
                zone.in_parent.pop()
            case "disjoint":
                sides = hosts[:-1], hosts[-1:]
                zone.in_parent, zone.in_zone = self._random.sample(sides, 2)
            case "old glue":
                moved = Host(f"moved.{name}", servers[0], servers[-1])
                zone.records.append((moved.name, "ADDRESS", moved.server))
                zone.in_parent = zone.in_zone = [*hosts[1:-1], moved]
        return zone

    def _host(self, zone, server, plain):
        # BIND will not load a zone that lacks the address of a server inside it.
        glueless = server == "unresolvable" or (not plain and self._chance(0.35, "glueless"))
        home = self._hosting if glueless else zone
        name = holder = f"{server}.ns{len(self.zones)}.{home.name}"
        if glueless and self._chance(0.15, "an NS that is an alias"):
            holder = f"real.{name}"
            home.records.append((name, "CNAME", self._spelt(holder)))
        home.records.append((holder, "ADDRESS", server))
        return Host(name, server, server)

    def _lead_on(self, zone):
        """The zone and the name where the CA ends up."""
        name, seed = self.origin, self.seed
        ways = {"": 6, "CNAME": 4, "long chain": 1, "loop": 0.4, "DNAME": 1.5, "own zone": 2}
        ways |= {"wildcard CNAME": 1, "beside a wildcard CNAME": 1, "beside a wildcard TXT": 1}
        way = self._pick(ways, "way")
        if way == "own zone":
            return self._zone(name, zone), name
        if way == "beside a wildcard TXT":
            zone.records.append((f"*.{zone.name}", "TXT", '"v=spf1 -all"'))
        if way == "beside a wildcard CNAME":
            zone.records.append((f"*.{zone.name}", "CNAME", self._spelt(self._hosting.name)))
        if not way or way.startswith("beside"):
            return zone, name
        other = self._nested(f"other{seed}.{TLD}")
        if way == "DNAME":
            owner = self.domain.removeprefix("a.")
            if owner == zone.name:
                # Nothing may lie below a DNAME, and the zone's servers do.
                owner = self.domain = f"app.{owner}"
                self.origin = name = PREFIX + owner
            zone.recent.append((owner, "DNAME", self._spelt(other.name)))
            return other, name.removesuffix(owner) + other.name
        if way == "wildcard CNAME":
            self.through_wildcard, name = True, f"*.{zone.name}"
        links = self._random.randint(7, 11) if way == "long chain" else self._random.randint(1, 3)
        homes = [zone, other]
        for link in range(links):
            following = self._random.choice(homes)
            target = f"link{link}.{following.name}"
            if link == links - 1 and self._chance(0.2, "an alias to an apex"):
                following, target = other, other.name
            zone.recent.append((name, "CNAME", self._spelt(target)))
            zone, name = following, target
        if way == "loop" and name != other.name:
            zone.recent.append((name, "CNAME", self._spelt(self.origin)))
            return other, f"nowhere.{other.name}"
        return zone, name

    def _write(self):
        zone, name, value = self.zone, self.name, self.value
        if self._chance(0.2, "a set too large for UDP"):
            zone.records += [(name, "TXT", f'"{n}{"x" * 200}"') for n in range(8)]
        writes = {"": 20, "in two strings": 2, "in another case": 0.5, "lost": 1, "in parent": 1}
        match self._pick(writes, "value"):
            case "in two strings":
                value = f'{value[:20]}" "{value[20:]}'
            case "in another case":
                value = value.swapcase()
            case "lost":
                return
            case "in parent":
                zone = zone.parent or zone
        zone.written.append((self._spelt(name)[:-1], "TXT", f'"{value}"'))

    def _note_what_matters(self):
        """Most traits tell only in the zone that holds the value."""
        zone = self.zone
        own, above = {h.server for h in zone.in_zone}, {h.glue for h in zone.in_parent}
        found = {
            "only the parent leads to the lag": "lagging" in above - own,
            "the zone's own list is useless": own == {"unresolvable"} != above,
            "a lame server above": zone.parent and "referring" in zone.parent.servers,
            "more than eight links": sum(len(each.recent) for each in self.zones) > 8,
        }
        self.traits |= {trait for trait, holds in found.items() if holds}

    def __str__(self):
        lines = [f"seed {self.seed}: {self.origin} ({'; '.join(sorted(self.traits))})"]
        for zone in self.zones:
            above = ", ".join(host.glue for host in zone.in_parent)
            own = ", ".join(host.server for host in zone.in_zone)
            lines.append(f"  {zone.name} [{zone.dnssec}] parent lists {above}; it lists {own}")
        return "\n".join(lines)


def sample():
    """The simplest case for each trait, and for each pair that tells only together.

    Servers that never answer are left out, since each costs seconds.
    """
    slow = {"server: silent", "server: closed"}
    cases = [case for seed in range(3000) if not slow & (case := Case(seed)).traits]
    pairs = [
        {f"NS: {how}", "only the parent leads to the lag"}
        for how in ("disjoint", "old glue", "parent has more")
    ]
    pairs += [
        {"server: outdated", "way: own zone"},
        {"server: stripping", "DNSSEC: signed"},
        {"the hosts' DNSSEC: expired", "glueless", "our resolver validates"},
        {"DNSSEC: signed", "way: DNAME"},
        {"DNSSEC: signed", "way: wildcard CNAME"},
        {"recursive-only", "a look before the write"},
    ]
    traits = sorted(set().union(*(case.traits for case in cases)))
    traits = [trait for trait in traits if not trait.startswith("the hosts'")]
    cases.sort(key=lambda case: len(case.traits))
    chosen = []
    for wanted in (*pairs, *({trait} for trait in traits)):
        chosen.append(next(case for case in cases if wanted <= case.traits))
    return list(dict.fromkeys(chosen))
