"""A real node: containerd, the kubelet and kube-proxy, with acme-solver's image loaded."""

import asyncio
import json
import os
from pathlib import Path

from tests.lab import cgroups, images, tools
from tests.lab.daemons import shell, wait_for
from tests.lab.layout import NODE_IP, PAUSE_IMAGE, lab_file
from tests.lab.tenant import has_condition
from tests.lab.waiting import eventually

_RUNTIME_SOCKET = Path("/run/containerd/containerd.sock")
_MACHINE_WIDE_SETTINGS = (
    "vm/overcommit_memory vm/panic_on_oom kernel/panic kernel/panic_on_oops "
    "kernel/keys/root_maxkeys kernel/keys/root_maxbytes"
)


def seal():
    # The kubelet rewrites some settings of the whole machine, so it gets plain files instead.
    shell(f"""
        ip link add cni0 type bridge
        ip address add {NODE_IP}/16 dev cni0
        ip link set cni0 up
        ip route add 10.96.0.0/16 dev cni0
        mount --make-rshared /
        for folder in /var/log /var/lib/cni /var/lib/kubelet; do
            mkdir -p $folder
            mount -t tmpfs tmpfs $folder
        done
        for setting in {_MACHINE_WIDE_SETTINGS}; do
            copy=/run/settings/$setting
            install -D -m 644 /proc/sys/$setting $copy
            mount --bind $copy /proc/sys/$setting
        done
    """)
    cgroups.mount_inside()


async def start(supervisor, api):
    await _start_containerd(supervisor)
    oom_score = int(Path("/proc/self/oom_score_adj").read_text())
    settings = {
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
        "authorization": {"mode": "AlwaysAllow"},
        "cgroupDriver": "cgroupfs",
        # Without it the kubelet writes four warning Events for each pod, as no real one does.
        "clusterDNS": [NODE_IP],
        "failSwapOn": False,
        "maxPods": 250,
        "oomScoreAdj": oom_score,
        "imageGCHighThresholdPercent": 100,
        "evictionHard": {"memory.available": "100Mi"},
        "volumePluginDir": "/run/volume-plugins",
    }
    lab_file("kubelet.json").write_text(json.dumps(settings))
    kubeconfig = f"--kubeconfig={lab_file('node.kubeconfig')}"
    config = f"--config={lab_file('kubelet.json')}"
    runtime = f"--container-runtime-endpoint=unix://{_RUNTIME_SOCKET}"
    supervisor.start("kubelet", "kubelet", config, kubeconfig, runtime, f"--node-ip={NODE_IP}")
    mode = "nftables" if tools.kubernetes_is_at_least(31) else "iptables"
    supervisor.start(
        "kube-proxy",
        *("kube-proxy", kubeconfig, f"--proxy-mode={mode}", "--cluster-cidr=10.244.0.0/16"),
        *("--conntrack-max-per-core=0", f"--oom-score-adj={oom_score}"),
    )
    await asyncio.gather(
        asyncio.to_thread(images.load, os.environ["LAB_IMAGE"]), _run_a_container(supervisor, api)
    )


async def _start_containerd(supervisor):
    addresses = {"type": "host-local", "subnet": "10.244.0.0/16", "routes": [{"dst": "0.0.0.0/0"}]}
    bridge = {"type": "bridge", "bridge": "cni0", "isGateway": True, "hairpinMode": True}
    network = {"cniVersion": "1.0.0", "name": "lab", "plugins": [bridge | {"ipam": addresses}]}
    lab_file("cni").mkdir()
    lab_file("cni/lab.conflist").write_text(json.dumps(network))
    lab_file("containerd.toml").write_text(f"""
        version = 2
        root = "{lab_file("containerd")}"
        disabled_plugins = ["io.containerd.internal.v1.opt"]
        [plugins."io.containerd.grpc.v1.cri"]
        sandbox_image = "{PAUSE_IMAGE}"
        restrict_oom_score_adj = true
        cni = {{ bin_dir = "/usr/lib/cni", conf_dir = "{lab_file("cni")}" }}
    """)
    supervisor.start("containerd", "containerd", "--config", lab_file("containerd.toml"))
    await wait_for("containerd", lambda: supervisor.check_running() or _RUNTIME_SOCKET.exists())
    images.load_program(PAUSE_IMAGE, Path("/bin/busybox"), "sleep", "inf")


async def _run_a_container(supervisor, api):
    """A node can be Ready on a machine where no container will start."""
    api = api.within("default")
    await wait_for("the controller manager", lambda: api.get("serviceaccounts", "default"))
    spec = {"containers": [{"name": "pause", "image": PAUSE_IMAGE}]}
    await api.create({"kind": "Pod", "metadata": {"name": "first"}, "spec": spec})

    async def running():
        supervisor.check_running()
        pod = await api.get("pods", "first")
        assert has_condition(pod, "Ready"), [
            each.get("message")
            for each in await api.list("events")
            if each["involvedObject"]["kind"] == "Pod"
        ][-1:]
        return True

    await eventually(running, 120, what="a first container")
    await api.delete("pods", "first", grace=0)
