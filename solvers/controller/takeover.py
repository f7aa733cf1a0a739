"""Taking over from cert-manager: journal what it presented, then drop its finalizers."""

from collections.abc import Mapping

from solvers.controller.issuers import issuer_of
from solvers.controller.progress import Progress
from solvers.controller.rival import FINALIZERS
from solvers.controller.solver import Solver, Term, Work
from solvers.kube.errors import Conflict
from solvers.model.challenge import Challenge, Source, Type
from solvers.model.reasons import Fault, Reason

# Half a minute of back-off. A finalizer must not block a deletion for longer.
_INHERIT_ATTEMPTS = 5
# If cert-manager is still on, it puts the finalizer back before it does anything else.
_BETWEEN_REMOVALS = 30.0


def is_held_by_cert_manager(term: Term, challenge: Challenge) -> bool:
    obj = term.cluster.object_of(challenge) if challenge.source is Source.CERT_MANAGER else None
    return obj is not None and not FINALIZERS.isdisjoint(obj.metadata.finalizers)


async def take_over(
    term: Term, solvers: Mapping[Type, Solver], challenge: Challenge, progress: Progress
) -> None:
    now = term.clock.monotonic()
    removed_at = progress.finalizers_removed_at
    if not challenge.finished and removed_at is not None and now - removed_at < _BETWEEN_REMOVALS:
        return
    # A Lease for this key already names the same record or path.
    if term.leases.stored(challenge.key) is None:
        issuer = issuer_of(challenge, term.cluster, term.settings)
        try:
            challenge.validate()
            await solvers[challenge.type].inherit(
                Work(challenge, issuer, term.leases.blank(challenge))
            )
        except Fault as blocked:
            progress.inherit_attempts += 1
            if progress.inherit_attempts < _INHERIT_ATTEMPTS:
                raise
            if challenge.finished and challenge.type is Type.DNS01:
                term.metrics.leftover_records.inc()
                term.events.on_lease(
                    challenge.key,
                    Reason.RECORD_LEFT_BEHIND,
                    f"cert-manager may have left the TXT value {challenge.answer} at "
                    f"_acme-challenge.{challenge.dns_name}. Remove it by hand. {blocked}",
                )
    if obj := term.cluster.object_of(challenge):
        cache = term.cluster.challenges[challenge.source]
        others = [name for name in obj.metadata.finalizers if name not in FINALIZERS]
        try:
            changes = {"metadata": {"finalizers": others}}
            cache.learn(await term.api.patch(cache.kind, obj.metadata, changes))
        except Conflict:
            await cache.read(term.api, challenge.namespace, challenge.name)
            raise
        progress.finalizers_removed_at = now
