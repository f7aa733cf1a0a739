"""What runs first inside a new lab: it seals the namespaces and starts every program."""

import asyncio
import json
import secrets
import socket
import sys
from pathlib import Path

import aiohttp
import yaml

from tests.lab import crds, pki, real_node, zones
from tests.lab.api import Api, write_kubeconfig
from tests.lab.daemons import Supervisor, shell, wait_for
from tests.lab.layout import (
    API_URL,
    CA_URL,
    GATEWAY,
    INGRESS_CLASS,
    NODE_IP,
    REPO,
    SPARE_NETWORK,
    lab_file,
)

_AUDIT_POLICY = {
    "apiVersion": "audit.k8s.io/v1",
    "kind": "Policy",
    "omitStages": ["RequestReceived"],
    "rules": [
        {"level": "Metadata", "userGroups": ["system:serviceaccounts"]},
        {"level": "None", "verbs": ["deletecollection"], "users": ["control-plane"]},
        {"level": "Metadata", "verbs": ["create", "update", "patch", "delete", "deletecollection"]},
    ],
}


async def boot(node):
    lab_file("node").write_text(node)
    supervisor = Supervisor()
    _seal()
    if node == "real":
        real_node.seal()
    else:
        shell(f"ip address add {NODE_IP}/16 dev lo")
    _start_api_server(supervisor)
    supervisor.start("named", *zones.configure_server())
    _start_pebble(supervisor)
    async with Api() as api:
        await wait_for("kube-apiserver", lambda: api.request("GET", "/readyz"))
        # Before the controller manager, whose garbage collector is slow to notice new kinds.
        await install_crds(api, crds.CERT_MANAGER + crds.GATEWAY_API + shipped_crds())
        _start_controllers(supervisor)
        await _start_traefik(supervisor, api)
        if node == "real":
            await real_node.start(supervisor, api)
        else:
            supervisor.start("light-node", sys.executable, "-m", "tests.lab", "light-node")
        await _wait_until_usable(api)
    lab_file("ready").touch()
    await supervisor.supervise()


def shipped_crds():
    paths = sorted((REPO / "manifests/chart/crds").glob("*.yaml"))
    return [crd for path in paths for crd in yaml.safe_load_all(path.read_text()) if crd]


async def install_crds(api, definitions):
    async def install(crd):
        await api.apply(crd)
        spec = crd["spec"]
        path = f"/apis/{spec['group']}/{spec['versions'][0]['name']}/{spec['names']['plural']}"
        await wait_for(path, lambda: api.request("GET", path, limit=1))

    await asyncio.gather(*map(install, definitions))


def _seal():
    socket.sethostname("lab")
    resolver = Path("/etc/resolv.conf").resolve()
    lab_file("resolv.conf").write_text(f"nameserver {NODE_IP}\n")
    # With systemd-resolved the resolver's file is under /run, which is about to be covered.
    shell(f"""
        ip link set lo up
        ip route add local {SPARE_NETWORK} dev lo
        mount -n -t tmpfs tmpfs /run
        mount -n -t tmpfs tmpfs {zones.SERVER_FOLDER}
        [ -e {resolver} ] || install -D /dev/null {resolver}
        mount -n --bind "$LAB_DIR/resolv.conf" {resolver}
    """)


def _start_api_server(supervisor):
    pki.issue("ca", authority=None)
    certificate, key = pki.issue("tls", [NODE_IP, "10.96.0.1", "127.0.0.1", "localhost"])
    proxy_ca, _ = pki.issue("front-proxy-ca", authority=None)
    proxy_certificate, proxy_key = pki.issue("front-proxy", authority="front-proxy-ca")
    with lab_file("tokens.csv").open("w") as tokens:
        for user in ("admin", "control-plane", "node", "traefik", "cert-manager"):
            token = secrets.token_hex(16)
            print(f"{token},{user},{user},system:masters", file=tokens)
            lab_file(f"{user}.token").write_text(token)
            write_kubeconfig(lab_file(f"{user}.kubeconfig"), token)
    lab_file("admin.kubeconfig").rename(lab_file("kubeconfig"))
    lab_file("audit.json").write_text(json.dumps(_AUDIT_POLICY))
    supervisor.start("etcd", "etcd", "--data-dir=/run/etcd")
    supervisor.start(
        "kube-apiserver",
        "kube-apiserver",
        "--etcd-servers=http://127.0.0.1:2379",
        f"--bind-address={NODE_IP}",
        f"--advertise-address={NODE_IP}",
        "--service-cluster-ip-range=10.96.0.0/16",
        "--service-node-port-range=20000-32767",
        f"--tls-cert-file={certificate}",
        f"--tls-private-key-file={key}",
        f"--token-auth-file={lab_file('tokens.csv')}",
        f"--client-ca-file={lab_file('ca.crt')}",
        "--authorization-mode=RBAC",
        "--enable-admission-plugins=OwnerReferencesPermissionEnforcement",
        f"--service-account-key-file={certificate}",
        f"--service-account-signing-key-file={key}",
        f"--service-account-issuer={API_URL}",
        "--kubelet-preferred-address-types=InternalIP",
        f"--requestheader-client-ca-file={proxy_ca}",
        "--requestheader-allowed-names=front-proxy",
        "--requestheader-username-headers=X-Remote-User",
        "--requestheader-group-headers=X-Remote-Group",
        "--requestheader-extra-headers-prefix=X-Remote-Extra-",
        f"--proxy-client-cert-file={proxy_certificate}",
        f"--proxy-client-key-file={proxy_key}",
        # The light node has no kube-proxy, so an APIService is reached at its endpoints.
        "--enable-aggregator-routing=true",
        f"--audit-policy-file={lab_file('audit.json')}",
        f"--audit-log-path={lab_file('log/audit.jsonl')}",
        "--audit-log-maxsize=4000",
    )


def _start_controllers(supervisor):
    common = [
        f"--kubeconfig={lab_file('control-plane.kubeconfig')}",
        "--leader-elect=false",
        "--secure-port=0",
        "--kube-api-qps=200",
        "--kube-api-burst=400",
    ]
    supervisor.start(
        "kube-controller-manager",
        "kube-controller-manager",
        *common,
        f"--root-ca-file={lab_file('ca.crt')}",
        f"--service-account-private-key-file={lab_file('tls.key')}",
        "--flex-volume-plugin-dir=/run/volume-plugins",
    )
    supervisor.start("kube-scheduler", "kube-scheduler", *common)


def _start_pebble(supervisor):
    settings = {
        "listenAddress": f"{NODE_IP}:14000",
        "managementListenAddress": f"{NODE_IP}:15000",
        "certificate": str(lab_file("tls.crt")),
        "privateKey": str(lab_file("tls.key")),
        "httpPort": 80,
        "tlsPort": 443,
    }
    lab_file("pebble.json").write_text(json.dumps({"pebble": settings}))
    command = ["pebble", "-config", lab_file("pebble.json"), "-dnsserver", f"{NODE_IP}:53"]
    environment = {"PEBBLE_VA_NOSLEEP": "1", "PEBBLE_AUTHZREUSE": "0"}
    if lab_file("node").read_text() == "light":
        # Its tests hold and count single requests, which a random refusal would upset.
        environment["PEBBLE_WFE_NONCEREJECT"] = "0"
    supervisor.start("pebble", *command, **environment)


async def _start_traefik(supervisor, api):
    named = {"metadata": {"name": INGRESS_CLASS}}
    await api.create(
        {"kind": "IngressClass", **named, "spec": {"controller": "traefik.io/ingress-controller"}}
    )
    await api.create(
        {
            "kind": "GatewayClass",
            **named,
            "spec": {"controllerName": "traefik.io/gateway-controller"},
        }
    )
    listener = {
        "name": GATEWAY["sectionName"],
        "protocol": "HTTP",
        "port": 80,
        "allowedRoutes": {"namespaces": {"from": "All"}},
    }
    await api.create(
        {
            "kind": "Gateway",
            "metadata": {"name": GATEWAY["name"], "namespace": GATEWAY["namespace"]},
            "spec": {"gatewayClassName": INGRESS_CLASS, "listeners": [listener]},
        }
    )
    supervisor.start(
        "traefik",
        "traefik",
        f"--entrypoints.web.address={NODE_IP}:80",
        "--providers.kubernetesingress",
        "--providers.kubernetesgateway",
        "--providers.providersthrottleduration=100ms",
        "--global.checknewversion=false",
        "--global.sendanonymoususage=false",
        KUBECONFIG=str(lab_file("traefik.kubeconfig")),
    )


async def _wait_until_usable(api):
    async def node_takes_pods():
        node = await api.get("nodes", "lab")
        return node and not node["spec"].get("taints")

    async def gateway_is_served():
        return (await api.get("gateways", GATEWAY["name"], GATEWAY["namespace"])).get("status")

    await wait_for(
        "the controller manager", lambda: api.get("serviceaccounts", "default", "default")
    )
    await wait_for("the node", node_takes_pods)
    await wait_for("traefik", gateway_is_served)
    await wait_for("named", lambda: zones.Zones().lookup(zones.NAME_SERVER, "A"))
    async with aiohttp.ClientSession(raise_for_status=True) as http:
        await wait_for("pebble", lambda: http.head(f"{CA_URL}/dir", ssl=pki.client_context()))
