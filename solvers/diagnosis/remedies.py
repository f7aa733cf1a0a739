"""For each fault, the link that it breaks and the commands that mend or reveal it.

The controller's message gives the cause and the remedy in words. These lines make the remedy
something to paste.
"""

import shlex
from dataclasses import dataclass
from typing import NamedTuple

from solvers.diagnosis.chain import Links, State, walk
from solvers.model.reasons import Reason
from solvers.model.text import printable

ROUTES = ("Ingress", "HTTPRoute")
_OBJECTS = ("Pod", "Service", *ROUTES)
_POD, _PROBE, _RECORD = ("Pod",), ("Probe",), ("Record",)


class Remedy(NamedTuple):
    links: tuple[str, ...]
    """The kinds of link that it can break. With none, it is the Challenge itself."""
    lines: tuple[str, ...]


def _remedy(links: tuple[str, ...], *lines: str) -> Remedy:
    return Remedy(links, lines)


_EDIT = "kubectl edit {issuer}"
_LOGS = "kubectl -n {install} logs deployment/acme-solver"
_UPGRADE = "helm upgrade acme-solver manifests/chart -n {install} --reuse-values"
_DESCRIBE_POD = "kubectl -n {namespace} describe pod {object}"
_CURL = "curl -iL {url}"
_RENEW = ("# Once the cause is mended, skip cert-manager's wait", "cmctl renew {certificate}")


def _field(links: tuple[str, ...], field: str) -> Remedy:
    return _remedy(links, f"# {field}", _EDIT)


def _annotate(setting: str) -> str:
    return f"kubectl annotate --overwrite {{issuer}} acme-solver.io/{setting}"


REMEDIES = {
    Reason.INVALID_CHALLENGE: _field((), "Correct the field named above"),
    Reason.INVALID_SETTING: _field((), "Correct the setting named above"),
    Reason.UNKNOWN_SOLVER: _field((), "Correct spec.acme.solvers"),
    Reason.FIELD_IGNORED: _field((), "Upgrade acme-solver, or remove the field named above"),
    Reason.ISSUER_NOT_FOUND: _remedy(
        (),
        "# Create the issuer, or set issuerRef.name and issuerRef.kind to one of these",
        "kubectl -n {namespace} get issuers,clusterissuers",
    ),
    Reason.ISSUER_NOT_READY: _remedy((), "kubectl describe {issuer}"),
    Reason.SECRET_MISSING: _remedy(
        (),
        "# With the namespace, name and key given above",
        "kubectl -n NAMESPACE create secret generic NAME --from-file=KEY=FILE",
    ),
    Reason.ACCOUNT_KEY_INVALID: _field((), "Point spec.acme.privateKeySecretRef at the right key"),
    Reason.QUOTA_EXCEEDED: _remedy(
        _OBJECTS, "# Raise the limit named above", "kubectl -n {namespace} edit resourcequota"
    ),
    Reason.POD_SECURITY_DENIED: _field(_POD, "Correct podTemplate.spec.securityContext"),
    Reason.ADMISSION_DENIED: _field(
        _OBJECTS, "Exempt solver objects from the policy, or meet it through podTemplate"
    ),
    Reason.ACCESS_DENIED: _remedy(
        (),
        "# Grant the right named above. This lists what the controller has",
        "kubectl -n {namespace} auth can-i --list --as=system:serviceaccount:{install}:acme-solver",
    ),
    Reason.NAME_TAKEN: _remedy(
        _OBJECTS,
        "# Delete whichever of these is not acme-solver's",
        "kubectl -n {namespace} get pod,service,ingress {object} --ignore-not-found",
    ),
    Reason.POD_UNSCHEDULABLE: _field(
        _POD, "Free a node, or set podTemplate.spec.tolerations or nodeSelector"
    ),
    Reason.IMAGE_PULL_FAILED: _remedy(
        _POD,
        "# Name an image that the nodes can pull, or set imagePullSecrets",
        f"{_UPGRADE} --set image.repository=REPOSITORY",
    ),
    Reason.CONTAINER_FAILING: _remedy(
        _POD, _DESCRIBE_POD, "kubectl -n {namespace} logs {object} --all-containers"
    ),
    Reason.POD_KEEPS_DYING: _remedy(
        _POD,
        "# Find what removes the pod, and exempt the label acme.cert-manager.io/http01-solver",
        "kubectl -n {namespace} get events --field-selector=involvedObject.name={object}",
    ),
    Reason.STUCK_TERMINATING: _remedy(
        _OBJECTS,
        "# Repair the finalizer's controller, or remove it from metadata.finalizers",
        "kubectl -n {namespace} edit {link}",
    ),
    Reason.CHANGE_REVERTED: _remedy(
        ("Service", *ROUTES, *_RECORD),
        "# Make that tool ignore what acme-solver adds. For an Ingress that is edited in place,",
        "# ingress.ingressClassName in place of ingress.name gives the challenge one of its own",
        _EDIT,
    ),
    Reason.RESPONDER_NOT_INSTALLED: _remedy(
        (), "# Use the default way, or have that one installed", _annotate("http01-responder-")
    ),
    Reason.RESPONDER_UNAVAILABLE: _remedy(
        ("Responder",),
        "kubectl -n {install} describe deployment acme-solver-responder",
        "kubectl -n {install} logs --prefix -l app.kubernetes.io/component=responder",
    ),
    Reason.STANDING_NOT_ALLOWED: _remedy(
        (),
        "# Add the name and the namespace to http01.standing, which this shows",
        "helm get values acme-solver -n {install}",
    ),
    Reason.STANDING_ROUTE_SHADOWED: _remedy(
        _PROBE, "# Or give the standing route that host", _annotate("http01-responder=shared")
    ),
    Reason.INGRESS_NOT_FOUND: _field(ROUTES, "Create that Ingress, or correct ingress.name"),
    Reason.INGRESS_CLASS_UNKNOWN: _remedy(
        ROUTES,
        "# Set ingress.ingressClassName to one of these",
        "kubectl get ingressclasses",
        _EDIT,
    ),
    Reason.GATEWAY_API_MISSING: _field(ROUTES, "Install the Gateway API, or use an ingress solver"),
    Reason.ROUTE_NOT_ACCEPTED: _remedy(
        ROUTES,
        "# Set gatewayHTTPRoute.parentRefs to an HTTP listener that allows this namespace",
        "kubectl get gateways -A",
        _EDIT,
    ),
    Reason.NAME_NOT_RESOLVED: _remedy(
        _PROBE, "# Create an A or AAAA record for the name, then confirm it", "dig +short {domain}"
    ),
    Reason.PORT_UNREACHABLE: _remedy(
        _PROBE,
        "# Open port 80, then confirm from outside",
        _CURL,
        "# If only the cluster cannot reach its own public address",
        _annotate("http01-self-check-address=INGRESS_SERVICE:80"),
    ),
    Reason.CONNECTION_DROPPED: _remedy(
        _PROBE,
        "# If the ingress controller expects the PROXY protocol",
        _annotate("http01-proxy-protocol=true"),
    ),
    Reason.BACKEND_UNREACHABLE: _remedy(
        _PROBE,
        "# Let the ingress controller reach the port named above",
        "kubectl -n {namespace} get networkpolicies",
    ),
    Reason.WRONG_ANSWER: _remedy(_PROBE, "# See who answers, and route this path past it", _CURL),
    Reason.NAME_POINTS_ELSEWHERE: _remedy(
        _PROBE,
        "# Point each of the name's addresses at the Ingress or Gateway",
        "dig +short {domain} A {domain} AAAA",
    ),
    Reason.BAD_REDIRECT: _remedy(_PROBE, "# Exempt this path from the redirect", _CURL),
    Reason.ADDRESS_FAMILY_UNCHECKED: _remedy(
        _PROBE, "# Confirm from a machine that has both IPv4 and IPv6", _CURL
    ),
    Reason.DNS_LOOKUP_FAILED: _remedy(
        ("Zone", "Probe"),
        "dig +trace {domain}",
        "# If the cluster's resolver is at fault",
        _annotate("dns01-nameservers=ADDRESS:53"),
    ),
    Reason.CNAME_LOOP: _remedy(
        _RECORD, "# Make the chain end", "dig +trace CNAME _acme-challenge.{domain}"
    ),
    Reason.DELEGATION_MISSING: _remedy(
        _RECORD,
        "# Create the CNAME given above, then confirm it",
        "dig +short CNAME _acme-challenge.{domain}",
    ),
    Reason.RECORD_NOT_VISIBLE: _remedy(
        ("Name server", "Record"),
        "# Compare the public servers with those of the zone at the provider",
        "dig +trace TXT _acme-challenge.{domain}",
    ),
    Reason.WILDCARD_SHADOWED: _remedy(_RECORD, "# Give {domain} an address record of its own"),
    Reason.DNS_INTERCEPTED: _remedy(
        _RECORD, "# Set acme-solver.io/dns01-settle-time on the issuer"
    ),
    Reason.RECORD_LEFT_BEHIND: _remedy(_RECORD, "# Delete the record named above at the provider"),
    Reason.PROVIDER_FAILED: _remedy(_RECORD, "# It is retried. If it lasts, read the log", _LOGS),
    Reason.PROVIDER_CONFIG_INVALID: _field(_RECORD, "Correct the dns01 field named above"),
    Reason.PROVIDER_UNAVAILABLE: _remedy(
        _RECORD, "kubectl -n {install} exec deployment/acme-solver -- acme-solver providers list"
    ),
    Reason.PROVIDER_NOT_ALLOWED: _remedy(
        _RECORD, "# Use a ClusterIssuer, or add --issuer-plugins=NAME to the chart's extraArgs"
    ),
    Reason.PROVIDER_THROTTLED: _remedy(
        _RECORD, "# It is retried. If it lasts, find what else uses the account's API quota"
    ),
    Reason.PROVIDER_TIMEOUT: _remedy(
        _RECORD, "# Let the controller reach the provider: see the chart's proxy and networkPolicy"
    ),
    Reason.CREDENTIALS_REFUSED: _remedy(
        _RECORD,
        "# Correct the credentials that the solver names, or their rights",
        "kubectl describe {issuer}",
    ),
    Reason.AMBIENT_CREDENTIALS_DENIED: _field(
        _RECORD, "Give the solver credentials of its own, or use a ClusterIssuer"
    ),
    Reason.ZONE_NOT_FOUND: _remedy(
        ("Zone",),
        "# The provider must hold the public zone that this shows",
        "dig SOA _acme-challenge.{domain}",
    ),
    Reason.RECORD_REJECTED: _remedy(
        _RECORD, "# Look for a record that is in the way", "dig CNAME _acme-challenge.{domain}"
    ),
    Reason.CA_RATE_LIMITED: _remedy(
        (), "# Wait. Deleting and ordering again only uses up more of the limit"
    ),
    Reason.CA_UNAVAILABLE: _remedy(
        (),
        "# It is retried. If the CA is up, check spec.acme.server, its caBundle and the proxy",
        "kubectl describe {issuer}",
    ),
    Reason.CA_REFUSED: _remedy((), "# Check the issuer's account", "kubectl describe {issuer}"),
    Reason.VALIDATION_FAILED: _remedy((), *_RENEW),
    Reason.AUTHORIZATION_EXPIRED: _remedy((), *_RENEW),
    Reason.ORDER_FAILED: _remedy((), *_RENEW),
    Reason.BOTH_CONTROLLERS_RUNNING: _remedy(
        ("Controller",),
        "# Add this to cert-manager's Helm values",
        'extraArgs: ["--controllers=*,-challenges"]',
    ),
    Reason.CHALLENGE_TYPE_DISABLED: _remedy(
        (),
        "# Change the solver, or else solve both types",
        _EDIT,
        f"{_UPGRADE} --set 'challengeTypes={{{{HTTP-01,DNS-01}}}}'",
    ),
    Reason.OTHER_INSTALL: _remedy(
        ("Lease",),
        "# Give each install its own namespaces",
        f"{_UPGRADE} --set 'watchNamespaces={{{{A,B}}}}'",
    ),
    Reason.JOURNAL_UNREADABLE: _remedy(("Lease",), "kubectl -n {install} describe lease {object}"),
    Reason.DRAINING: _remedy(
        ("Controller",), "# Finish the rollback, or resume", f"{_UPGRADE} --set drain=false"
    ),
    Reason.KUBERNETES_UNAVAILABLE: _remedy(
        (), "# It is retried. Check the API server and any webhook named above", _LOGS
    ),
    Reason.INTERNAL_ERROR: _remedy((), "# Please report this bug, with the log", _LOGS),
    Reason.NO_CONTROLLER: _remedy(
        ("Controller",),
        "# See why the controller is not running",
        "kubectl get pods -A -l 'app.kubernetes.io/name in (acme-solver,cert-manager)'",
    ),
    Reason.VERSION_UNTESTED: _remedy(
        (), "# See whether renewals work all the same", "acme-solver rehearse -A"
    ),
    Reason.CERTIFICATE_NOT_FOUND: _remedy((), "kubectl -n {namespace} get certificates"),
    Reason.GAVE_WAY: _remedy(
        (), "# Rehearse again once it has ended", "acme-solver status -n {namespace}"
    ),
    Reason.NOT_TESTABLE: _remedy((), "# Only a renewal can tell", "cmctl renew {certificate}"),
    Reason.NO_MATCHING_SOLVER: _field((), "Add a solver for the name under spec.acme.solvers"),
    Reason.REQUEST_NOT_APPROVED: _remedy(
        (),
        "# Allow it in the approval policy. One that was not denied can be approved by hand",
        "cmctl approve -n {namespace} {name}",
    ),
    Reason.CAA_FORBIDS: _remedy(
        ("CAA",), "# Add the CAA record, then confirm it", "dig CAA {name}"
    ),
}


def quoted(text: str) -> str:
    return shlex.quote(printable(text, 512))


def helm_upgrade(namespace: str, setting: str = "") -> str:
    return _UPGRADE.format(install=namespace) + (setting and f" --set {quoted(setting)}")


@dataclass(frozen=True)
class Blanks:
    """What goes into the lines. Each is ready for a shell, since tenants choose most of them."""

    namespace: str
    install: str
    issuer: str = "ISSUER"
    certificate: str = "CERTIFICATE"
    domain: str = "DOMAIN"
    object: str = "NAME"
    url: str = "URL"


def add_fixes(chain: Links, blanks: Blanks) -> None:
    """Give a fix to each faulty link that has none yet."""
    for link in walk([chain]):
        if link.reason in REMEDIES and link.state is not State.OK and not link.fix:
            name = quoted(link.name)
            values = vars(blanks) | {"name": name, "link": f"{link.kind.lower()} {name}"}
            link.fix = [line.format_map(values) for line in REMEDIES[link.reason].lines]
