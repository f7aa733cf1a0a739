"""What `check` works out from a Deployment, Nodes and NetworkPolicies."""

from msgspec import convert

from solvers.diagnosis.preflight.installations import from_deployment
from solvers.diagnosis.preflight.pod_prospects import policy_link, why_no_node
from solvers.model.resources import Untyped
from tests.unit.rules.given import table

LABELS = {"acme.cert-manager.io/http01-solver": "true"}
ANYONE = {"from": [{"namespaceSelector": {}}]}


def thing(labels=None, **spec):
    metadata = {"name": "a", "namespace": "ops", "labels": labels or {}}
    return convert({"metadata": metadata, "spec": spec}, Untyped)


def policy(*rules, selector=None, types=("Ingress",)):
    return thing(podSelector=selector or {}, policyTypes=list(types), ingress=list(rules))


def expression(key, operator, *values):
    return {"matchExpressions": [{"key": key, "operator": operator, "values": list(values)}]}


@table(
    {
        "none": ([], None),
        "deny all": ([policy()], "broken"),
        "deny all but other pods": ([policy(selector={"matchLabels": {"app": "web"}})], None),
        "deny by expression": ([policy(selector=expression("app", "NotIn", "web"))], "broken"),
        "egress alone": ([policy(types=["Egress"])], None),
        "another that allows": ([policy(), policy(ANYONE, selector={"matchLabels": LABELS})], None),
        "another port": ([policy(ANYONE | {"ports": [{"port": 80}]})], "broken"),
        "UDP": ([policy({"ports": [{"port": 8089, "protocol": "UDP"}]})], "broken"),
        "a range": ([policy({"ports": [{"port": 8000, "endPort": 9000}]})], None),
        "the port's name": ([policy({"ports": [{"port": "http"}]})], None),
        "its own namespace alone": ([policy({"from": [{"podSelector": {}}]})], "warning"),
    }
)
def test_network_policies(case):
    link = policy_link(case[0], LABELS, "web")
    assert (link and link.state) == case[1]


def affinity(term):
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}
    return {"affinity": {"nodeAffinity": required}}


EDGE = {"nodeSelector": {"pool": "edge"}}
NODES = [
    thing(
        {"pool": "web"}, taints=[{"key": "node.kubernetes.io/not-ready", "effect": "NoSchedule"}]
    ),
    thing({"pool": "edge"}, taints=[{"key": "edge", "value": "yes", "effect": "NoSchedule"}]),
]


@table(
    {
        "anywhere": ({}, ""),
        "no such label": ({"nodeSelector": {"pool": "gpu"}}, "pool=gpu"),
        "an affinity that is met": (affinity(expression("pool", "In", "web")), ""),
        "one that is not": (affinity(expression("zone", "Exists")), "nodeAffinity"),
        "a taint": (EDGE, "such as edge"),
        "another value": (EDGE | {"tolerations": [{"key": "edge", "value": "no"}]}, "such as edge"),
        "a toleration": (EDGE | {"tolerations": [{"operator": "Exists"}]}, ""),
    }
)
def test_nodes(case):
    problem = why_no_node(case[0], NODES)
    assert case[1] in problem and bool(problem) == bool(case[1])


def test_a_deployments_flags_come_from_its_arguments_and_then_its_environment():
    own = {"fieldRef": {"fieldPath": "metadata.namespace"}}
    env = [
        {"name": "HOME_NAMESPACE", "valueFrom": own},
        {"name": "ACME_SOLVER_DRAIN", "value": "true"},
        {"name": "ACME_SOLVER_NAMESPACE", "value": "overridden"},
    ]
    container = {"name": "controller", "args": ["--namespace=$(HOME_NAMESPACE)"], "env": env}
    pod = {"serviceAccountName": "solver", "containers": [{"name": "mesh"}, container]}

    found = from_deployment(thing(template={"spec": pod}))

    assert found[:3] == ("ops", ["--namespace=ops", "--drain=true"], "solver")
