"""Challenges as each cert-manager from 1.14 on fills them. The samples follow its source."""

import msgspec
import pytest

from solvers.http01.objects import Blueprint
from solvers.kube.sources import read_challenge
from solvers.kube.trimming import trimmed
from solvers.model.actions import Announce
from solvers.model.challenge import Source, Type
from solvers.model.http01_options import GatewayRouting, ignored_fields, read_http01_settings
from solvers.model.journal import Http01Entry
from solvers.model.reasons import Fault, Reason
from solvers.model.resources import ChallengeObject
from solvers.rules.memory import Display, Memory
from solvers.rules.provider_choice import read_choice
from solvers.rules.solve import solve
from tests.unit.rules.given import ISSUER, SETTINGS, challenge, table, work

LEGACY, QUALIFIED = "finalizer.acme.cert-manager.io", "acme.cert-manager.io/finalizer"
GATEWAY = {"group": "gateway.networking.k8s.io", "kind": "Gateway", "name": "edge"}
# Go writes an empty struct where it has no pointer.
EMPTY_TEMPLATE = {"metadata": {}, "spec": {}}


def ingress(**fields):
    return {"http01": {"ingress": fields}}


def gateway(*parents, **fields):
    return {"http01": {"gatewayHTTPRoute": {"parentRefs": list(parents), **fields}}}


def read(solver, finalizer=QUALIFIED):
    spec = {
        "url": "https://ca.example.test/chall/1",
        "authorizationURL": "https://ca.example.test/authz/1",
        "dnsName": "shop.example.test",
        "wildcard": False,
        "type": "DNS-01" if "dns01" in solver else "HTTP-01",
        "token": "token",
        "key": "token.thumbprint",
        "solver": solver,
        "issuerRef": {"name": "ca"},
    }
    metadata = {"name": "shop-1-2-3", "namespace": "web", "finalizers": [finalizer]}
    obj = msgspec.convert({"metadata": metadata, "spec": spec}, ChallengeObject)
    return read_challenge(Source.CERT_MANAGER, trimmed(obj))


def way_of(found):
    if found.type is Type.DNS01:
        return read_choice(found.solver_config, ISSUER).provider
    routing = read_http01_settings(found.solver_config, {}).routing
    if isinstance(routing, GatewayRouting):
        return "HTTPRoute"
    classes = (routing.ingress_class, routing.ingress_class_name)
    return " ".join(filter(None, (routing.name and f"edit {routing.name}", *classes))) or "Ingress"


@table(
    {
        "1.14: a class": (LEGACY, ingress(**{"class": "nginx"}), "nginx"),
        "1.14: no class, and an empty selector": (LEGACY, ingress() | {"selector": {}}, "Ingress"),
        "1.14: an issuer may have a name and a class": (
            LEGACY,
            ingress(name="site", **{"class": "nginx"}),
            "edit site",
        ),
        "1.14 to 1.19: edit in place keeps the issuer's ingressClassName": (
            LEGACY,
            ingress(name="site", ingressClassName="nginx"),
            "edit site",
        ),
        "1.14: an empty reference beside an ambient identity": (
            LEGACY,
            {"dns01": {"route53": {"region": "r", "secretAccessKeySecretRef": {"name": ""}}}},
            "route53",
        ),
        "1.15: a ServiceAccount for Route 53": (
            LEGACY,
            {"dns01": {"route53": {"auth": {"kubernetes": {"serviceAccountRef": {"name": "a"}}}}}},
            "route53",
        ),
        "1.16: a pod template for a Gateway": (
            LEGACY,
            gateway(GATEWAY, podTemplate=EMPTY_TEMPLATE | {"spec": {"securityContext": {}}}),
            "HTTPRoute",
        ),
        "1.17, 1.18: the qualified finalizer": (
            QUALIFIED,
            ingress(ingressClassName="nginx", podTemplate=EMPTY_TEMPLATE),
            "nginx",
        ),
        "1.19: a pod's resources": (
            QUALIFIED,
            ingress(podTemplate={"spec": {"resources": {"limits": {"cpu": 1}}}}),
            "Ingress",
        ),
        "1.20: edit in place clears the class": (QUALIFIED, ingress(name="site"), "edit site"),
        "1.20: a parent added from the Certificate": (
            QUALIFIED,
            gateway(GATEWAY, GATEWAY | {"namespace": "web"}),
            "HTTPRoute",
        ),
        "1.21: a wait": (QUALIFIED, ingress() | {"waitInsteadOfSelfCheck": "1m0s"}, "Ingress"),
        "without its webhook: both kinds of route": (
            QUALIFIED,
            {"http01": gateway(GATEWAY)["http01"] | ingress()["http01"]},
            "Ingress",
        ),
    }
)
def test_it_is_solved_the_way_that_cert_manager_would(case):
    finalizer, solver, way = case
    found = read(solver, finalizer)
    found.validate()
    assert (way_of(found), found.held_by_cert_manager, ignored_fields(found)) == (way, True, None)


def test_both_kinds_of_class_are_refused_as_cert_manager_refuses_them():
    with pytest.raises(Fault, match="only one of class and ingressClassName"):
        way_of(read(ingress(ingressClassName="a", **{"class": "b"})))


def test_a_later_releases_field_gets_one_warning_and_holds_nothing_up():
    novel = challenge(solver=ingress(podTemplate={"spec": {"hostUsers": False}}) | {"retries": 1})

    _, warning = solve(work(novel), Memory())
    warned = Memory(displays={novel.uid: Display(announced=frozenset({warning.reason}))})

    assert (type(warning), warning.reason) == (Announce, Reason.FIELD_IGNORED)
    paths = "spec.solver.http01.ingress.podTemplate.spec.hostUsers, spec.solver.retries"
    assert paths in warning.message
    assert solve(work(novel), warned)[1] == solve(work(), Memory())[1]


@table(
    {
        "cert-manager's": ({}, "100m"),
        "above a low request": ({"requests": {"cpu": "0.05"}}, "100m"),
        "never below the request": ({"requests": {"cpu": "250m"}}, "250m"),
        "nor in place of a chosen one": ({"limits": {"cpu": "2"}}, "2"),
    }
)
def test_a_rationed_cpu_limit_is(case):
    found = read(ingress(podTemplate={"spec": {"resources": case[0]}}))
    settings = read_http01_settings(found.solver_config, {})
    blueprint = Blueprint(found, settings, SETTINGS.pods, "install")

    pod = blueprint.pod(settings.routing, Http01Entry(cpu_rationed=True))

    assert pod["spec"]["containers"][0]["resources"]["limits"]["cpu"] == case[1]
