"""Compact stand-ins for cert-manager's and the Gateway API's CRDs.

They are strict where acme-solver writes (a Challenge's status, an HTTPRoute's parents), give the
defaults that Traefik counts on, and let everything else through.
"""

from tests.lab.api import plural

_TEXT, _FLAG = {"type": "string"}, {"type": "boolean"}
_GATEWAY_GROUP = "gateway.networking.k8s.io"
_DNS_NAME = r"[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*"


def _closed(required="", /, **properties):
    schema = {"type": "object", "properties": properties}
    return schema | {"required": required.split()} if required else schema


def _open(required="", /, **properties):
    return _closed(required, **properties) | {"x-kubernetes-preserve-unknown-fields": True}


def _array(items, **more):
    return {"type": "array", "items": items, **more}


def _default(value):
    return {"type": "integer" if isinstance(value, int) else "string", "default": value}


def _one_of(words):
    return _TEXT | {"enum": words.split()}


_CHALLENGE_SPEC = _closed(
    "authorizationURL dnsName issuerRef key solver token type url",
    **dict.fromkeys(["authorizationURL", "dnsName", "key", "token", "url"], _TEXT),
    issuerRef=_closed("name", name=_TEXT, kind=_TEXT, group=_TEXT),
    solver=_open(),
    type=_one_of("HTTP-01 DNS-01"),
    wildcard=_FLAG,
)
_CHALLENGE_STATUS = _closed(
    presented=_FLAG,
    presentedAt=_TEXT | {"format": "date-time"},
    processing=_FLAG,
    reason=_TEXT,
    state=_one_of("valid ready pending processing invalid expired errored"),
)
_NAME = _TEXT | {"pattern": f"^{_DNS_NAME}$", "maxLength": 253}
_PARENT = _closed(
    "name",
    group=_default(_GATEWAY_GROUP) | {"maxLength": 253},
    kind=_default("Gateway") | {"minLength": 1, "maxLength": 63},
    name=_TEXT | {"minLength": 1, "maxLength": 253},
    namespace=_NAME | {"maxLength": 63},
    sectionName=_NAME,
    port={"type": "integer", "minimum": 1, "maximum": 65535},
)
_DISTINCT_PARENTS = {
    "message": "references to one parent must each have a sectionName of their own",
    "rule": "self.all(a, self.exists_one(b, a.group == b.group && a.kind == b.kind"
    " && a.name == b.name && has(a.__namespace__) == has(b.__namespace__)"
    " && (!has(a.__namespace__) || a.__namespace__ == b.__namespace__)"
    " && (!has(a.sectionName) || !has(b.sectionName) || a.sectionName == b.sectionName)))",
}
_PATH = _closed(type=_one_of("Exact PathPrefix RegularExpression"), value=_default("/"))
_BACKEND = _open(
    "name", name=_TEXT, group=_default(""), kind=_default("Service"), weight=_default(1)
)
_ROUTE_SPEC = _closed(
    parentRefs=_array(_PARENT, maxItems=32) | {"x-kubernetes-validations": [_DISTINCT_PARENTS]},
    hostnames=_array(_TEXT | {"pattern": rf"^(\*\.)?{_DNS_NAME}$"}, maxItems=16),
    rules=_array(
        _open(
            matches=_array(
                _open(path=_PATH), default=[{"path": {"type": "PathPrefix", "value": "/"}}]
            ),
            backendRefs=_array(_BACKEND),
        )
    ),
)
_ALLOWED_ROUTES = _open(namespaces=_open() | {"default": {"from": "Same"}}) | {"default": {}}
_GATEWAY_SPEC = _open(listeners=_array(_open(allowedRoutes=_ALLOWED_ROUTES)))


def _crd(group, kind, spec=None, status=None, scope="Namespaced", versions=("v1",)):
    schema = _closed("spec", spec=spec or _open(), status=status or _open())
    return {
        "kind": "CustomResourceDefinition",
        "metadata": {
            "name": f"{plural(kind)}.{group}",
            # The API server demands this of every group under k8s.io.
            "annotations": {"api-approved.kubernetes.io": "unapproved, a stand-in for tests"},
        },
        "spec": {
            "group": group,
            "scope": scope,
            "names": {"kind": kind, "plural": plural(kind)},
            "versions": [
                {
                    "name": version,
                    "served": True,
                    "storage": version == "v1",
                    "subresources": {"status": {}},
                    "schema": {"openAPIV3Schema": schema},
                }
                for version in versions
            ],
        },
    }


CERT_MANAGER = [
    _crd("acme.cert-manager.io", "Challenge", _CHALLENGE_SPEC, _CHALLENGE_STATUS),
    _crd("acme.cert-manager.io", "Order"),
    _crd("cert-manager.io", "Issuer"),
    _crd("cert-manager.io", "ClusterIssuer", scope="Cluster"),
    _crd("cert-manager.io", "Certificate"),
    _crd("cert-manager.io", "CertificateRequest"),
]
GATEWAY_API = [
    _crd(_GATEWAY_GROUP, "HTTPRoute", _ROUTE_SPEC),
    _crd(_GATEWAY_GROUP, "Gateway", _GATEWAY_SPEC),
    _crd(_GATEWAY_GROUP, "GatewayClass", scope="Cluster"),
    # Traefik's Gateway provider does not start until it can list these too.
    _crd(_GATEWAY_GROUP, "ReferenceGrant", versions=("v1", "v1beta1")),
    _crd(_GATEWAY_GROUP, "GRPCRoute"),
    _crd(_GATEWAY_GROUP, "TLSRoute"),
    _crd(_GATEWAY_GROUP, "BackendTLSPolicy"),
]
