"""Observations for the rules, with everything but what a case is about left at a plain default."""

from dataclasses import replace as changed
from datetime import UTC, datetime

import pytest
from msgspec import convert
from msgspec.structs import replace

from solvers.http01.objects import identity_labels
from solvers.model.challenge import KEY_LABEL, Challenge, Source, Type, object_name
from solvers.model.http01_options import PodDefaults
from solvers.model.issuer import Issuer
from solvers.model.journal import Slot, blank
from solvers.model.outcomes import Failing, Instant, Waiting
from solvers.model.resources import (
    ChallengeStatus,
    Condition,
    IssuerObject,
    Meta,
    OwnerReference,
    Pod,
    PodStatus,
)
from solvers.model.settings import Settings
from solvers.rules.observed import Observed, Result, SolverObjects, Work

NOW = Instant(wall=1_800_000_000.0, steady=1000.0)
KEY = "k"
NAME = object_name(KEY)
SETTINGS = Settings("acme-solver", "acme-solver", PodDefaults(image="solver"))
CHALLENGE = Challenge(
    Source.CERT_MANAGER,
    "web",
    "blog",
    "uid",
    NOW.wall - 10,
    KEY,
    Type.HTTP01,
    "blog.example.test",
    "token",
    "token.key",
    {"http01": {"ingress": {}}},
    url="https://ca.test/challenge",
    authorization_url="https://ca.test/authorization",
)
_REGISTERED = {"spec": {"acme": {}}, "status": {"acme": {"uri": "https://ca.test/account"}}}
ISSUER = Issuer("Issuer", "ca", "web", {}, convert(_REGISTERED, IssuerObject))


def table(cases):
    """Runs a test for each named row."""
    return pytest.mark.parametrize("case", cases.values(), ids=list(cases))


def challenge(status=None, **fields):
    return changed(CHALLENGE, status=ChallengeStatus(**status or {}), **fields)


def journal(of=CHALLENGE, **fields):
    return replace(blank(of, SETTINGS.install_id), **fields)


def observed(*challenges, pods=(), **facts):
    challenges = challenges or (CHALLENGE,)
    facts = {
        "settings": SETTINGS,
        "issuers": {each.uid: ISSUER for each in challenges},
        "objects": SolverObjects({"Pod": tuple(pods)}, selected=tuple(pods)),
        "challenges": challenges,
    } | facts
    return Observed(KEY, **facts)


def work(of=CHALLENGE, **facts):
    seen = observed(of, **facts)
    return Work(seen, NOW, of, ISSUER, seen.journal or journal(of))


def did(action, value=None, error=None, ago=0.0):
    return Result(action, value, error, NOW.steady - ago, NOW.steady - ago)


def pod(name=NAME, age=0, ready=True, leaving=None, grace=30, owner="uid", labelled=True, **status):
    def ago(seconds):
        return datetime.fromtimestamp(NOW.wall - seconds, UTC)

    meta = Meta(name, "web", f"uid-{name}", creation_timestamp=ago(age))
    meta.labels = identity_labels(CHALLENGE) | {KEY_LABEL: KEY} if labelled else {}
    meta.owner_references = (OwnerReference(uid=owner, controller=True),) if owner else ()
    if leaving is not None:
        meta.deletion_timestamp, meta.deletion_grace_period_seconds = ago(leaving), grace
    return Pod(meta, PodStatus(conditions=(Condition("Ready", str(ready)),), **status))


def slot(obj, **more):
    return Slot(obj.metadata.name, obj.metadata.uid, **more)


def gist(step):
    """An action's class, or an outcome's class and reason."""
    if isinstance(step, Waiting | Failing):
        return f"{type(step).__name__} {step.reason}"
    return type(step).__name__
