"""The links of a DNS-01 challenge, as seen from here: zone, record and each name server."""

from dataclasses import replace

from solvers.diagnosis.chain import Link, Links, State
from solvers.diagnosis.progress import ChallengeProgress
from solvers.diagnosis.scene import Scene
from solvers.dns01 import challenge_name, placement
from solvers.model.challenge import Challenge
from solvers.model.issuer import Issuer
from solvers.model.reasons import Fault, Reason
from solvers.model.settings import Settings
from solvers.rules.provider_choice import read_choice, read_dns01_settings


async def dns_links(
    scene: Scene, challenge: Challenge, progress: ChallengeProgress, issuer: Issuer
) -> Links:
    """Raises `Fault` for a solver that cannot be understood."""
    settings = read_dns01_settings(challenge.solver_config, issuer, Settings("", ""))
    settings = replace(settings, nameservers=scene.options.nameservers or settings.nameservers)
    provider = read_choice(challenge.solver_config, issuer).provider
    try:
        origin = challenge_name(challenge.dns_name)
    except ValueError as error:
        raise Fault(Reason.INVALID_CHALLENGE, f"spec.dnsName: {error}.") from None
    zone = Link("Zone", "", State.UNSEEN, "not looked up")
    written = "written" if progress.presented else "not written yet"
    record = Link("Record", origin, State.OK if progress.presented else State.WAITING)
    record.detail = f"{written} ({provider})"
    # A resolver that is asked too early remembers that there is no record.
    if scene.options.offline or (settings.recursive_only and not progress.presented):
        return [zone, record]
    view, cnames = scene.dns.view(settings), placement.CnameChain(origin)

    async def is_last(name: str) -> bool:
        return provider == "acmedns" and name != origin

    try:
        await cnames.walk(lambda _: view, is_last=is_last)
        name, zone.name = cnames.end, cnames.nodes[cnames.end].zone
        sightings = await view.read(name)
    except Fault as failure:
        zone.detail = "cannot be read from here"
        return [zone.fail(failure.reason, f"From here: {failure.message}", State.WARNING), record]
    zone.state, zone.detail = State.OK, "" if name == origin else f"through a CNAME to {name}"
    servers = [
        Link("Name server", str(each.server), State.OK, "has the value")
        if challenge.answer in each.values
        else Link("Name server", str(each.server), State.WAITING, "lacks the value")
        for each in sightings
    ]
    return [zone, record, *servers]
