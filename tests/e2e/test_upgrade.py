"""From the first release to this one, and from cert-manager and back, with challenges in flight.

The commands come from docs/migrating.md. Each test starts with none of acme-solver's CRDs, as a
reader's cluster does, so these come last in the folder.
"""

import asyncio

import aiohttp
import pytest
import yaml

from tests.integration.pairing.tools import ask, exactly, held, let_go, presented, wait_until_ready
from tests.lab import first_release, manual
from tests.lab.boot import install_crds, shipped_crds
from tests.lab.install import challenge_leases, run
from tests.lab.issuer import Issuer, certificate_names, http01, rfc2136
from tests.lab.layout import CHART_IMAGE, RELEASED_IMAGE, REPO, on_real_node
from tests.lab.rehearsals import certificate
from tests.lab.waiting import eventually
from tests.lab.zones import Zones

pytestmark = [pytest.mark.exclusive, pytest.mark.timeout(480)]
PAGE = "migrating.md"
INSTANCE = "app.kubernetes.io/instance=acme-solver"


async def our_crds(api):
    crds = await api.list("customresourcedefinitions")
    return {
        crd["spec"]["names"]["plural"] for crd in crds if crd["spec"]["group"] == "acme-solver.io"
    }


@pytest.fixture
async def release(api, new_release):
    """Not yet installed, in a cluster that has never had acme-solver."""

    async def forget():
        await run("helm", "uninstall", "acme-solver", "-n", "acme-solver", "--ignore-not-found")
        # Helm refuses to take over what another test has applied with kustomize.
        kinds = "clusterroles,clusterrolebindings,roles,rolebindings,serviceaccounts,services"
        await run("kubectl", "delete", kinds, "-A", "-l", INSTANCE, "--wait=false")
        await api.within("acme-solver").delete("leases")
        for crd in shipped_crds():
            await api.delete("customresourcedefinitions", crd["metadata"]["name"])
        await exactly(0, our_crds, api)

    for name in ("cert-manager", "acme-solver"):
        await api.apply({"kind": "Namespace", "metadata": {"name": name}})
    await forget()
    release = new_release("acme-solver")
    yield release
    print(await release.log())
    await forget()
    await install_crds(api, shipped_crds())


@pytest.fixture
def follow(tmp_path):
    """`await follow(commands)` runs them in a reader's checkout, and returns what they print."""
    (tmp_path / "manifests").symlink_to(REPO / "manifests")
    (tmp_path / "values.yaml").touch()

    async def run_each(commands):
        # Only a kubelet serves logs.
        possible = [line for line in commands if on_real_node() or " logs " not in line]
        return "".join([(await run("sh", "-c", line, cwd=tmp_path)).stdout for line in possible])

    return run_each


async def only_controller(release):
    await release.rolled_out()
    labels = "app.kubernetes.io/component=controller"
    (pod,) = await exactly(1, lambda: release.api.list("pods", labels=labels))
    return pod


async def knows_rehearsals(release):
    """This tells the code of the two versions apart, whatever their images are called."""
    address = (await only_controller(release))["status"]["podIP"]
    async with aiohttp.request("GET", f"http://{address}:9402/metrics") as reply:
        return "rehearsal" in await reply.text()


class Pair:
    """An HTTP-01 and a DNS-01 challenge that stay presented until they are let go."""

    @classmethod
    async def present(cls, tenant):
        self = cls()
        self.tenant, self.issuer = (
            tenant,
            await Issuer.create(tenant, rfc2136(), annotations=held()),
        )
        self.orders = self.http, self.dns = [
            await self.issuer.order(solver=http01()),
            await self.issuer.order(),
        ]
        for order in self.orders:
            await presented(order)
        self.pod, self.values = await eventually(self._pod), await eventually(self._values)
        self.image = self.pod["spec"]["containers"][0]["image"]
        return self

    async def _pod(self):
        owner = self.http.challenge["metadata"]["uid"]
        for pod in await self.tenant.ready_pods():
            if pod["metadata"]["ownerReferences"][0]["uid"] == owner:
                return pod
        return None

    def _values(self):
        return Zones().lookup(f"_acme-challenge.{self.dns.names[0]}")

    async def finish_undisturbed(self):
        assert (await self._pod())["metadata"]["uid"] == self.pod["metadata"]["uid"]
        assert await self._values() == self.values
        await let_go(self.tenant, self.issuer.name)
        for order in self.orders:
            await order.issued()


async def test_an_upgrade_from_the_first_release_and_its_rollback_disturb_no_challenge(
    release, follow, tenant, issuer, audit
):
    hand_over, upgrade, rollback = manual.blocks(PAGE, "Upgrade")
    await run("helm", "install", "acme-solver", first_release.install(), "-n", "acme-solver")
    assert not await knows_rehearsals(release)
    assert await our_crds(tenant) == {"solverchallenges"}
    old = await Pair.present(tenant)
    # It would go if either change took its CRD away for a moment.
    native = await old.issuer.order(create=False)
    await ask(tenant, native, held())

    # Others keep coming, so that each change of leader meets work at some stage or other.
    issued, enough = [], asyncio.Event()

    async def keep_ordering():
        while not enough.is_set():
            issued.append(await (await issuer.order()).issued())

    async with asyncio.TaskGroup() as group:
        group.create_task(keep_ordering())
        await follow(hand_over + upgrade)
        assert await knows_rehearsals(release)
        assert await our_crds(tenant) == {"solverchallenges", "rehearsals"}
        managed = await run("helm", "get", "manifest", "acme-solver", "-n", "acme-solver")
        assert managed.stdout.count("kind: CustomResourceDefinition") == 2
        new = await Pair.present(tenant)
        await old.finish_undisturbed()

        await follow(rollback)
        assert not await knows_rehearsals(release)
        enough.set()
        await new.finish_undisturbed()

    await let_go(tenant, native.name, "solverchallenges")
    await wait_until_ready(tenant, native)
    await tenant.delete("solverchallenges", native.name)
    await release.assert_nothing_left(tenant, leases=False)

    # A leader that was stopped in mid-call leaves a record's Lease to be cleaned once more.
    async def only_tombstones():
        return all("inDoubt" in str(lease) for lease in await challenge_leases(release.api))

    await eventually(only_tombstones)
    assert (old.image, new.image) == (RELEASED_IMAGE, CHART_IMAGE)
    assert issued
    assert len(audit.creates("pods", tenant.namespace)) == 2 + len(issued)


async def go_back(follow):
    """All of the section but its last step, which is cert-manager's."""
    drain, (leases, events) = manual.blocks(PAGE, "Roll back to cert-manager")
    assert await follow([leases])
    await follow([*drain, events])

    async def lists_nothing():
        return not await follow([leases])

    await eventually(lists_nothing)


async def test_the_manuals_commands_switch_go_back_and_uninstall(
    api, release, follow, tenant, issuer
):
    install, rehearse, solve = manual.blocks(PAGE, "Switch")
    await certificate(tenant, issuer.name, tenant.host("www"))
    early = await issuer.order()

    assert "1 will renew" in await follow(install + rehearse)
    assert not await early.status()
    await follow(solve)
    await early.issued()
    pair = await Pair.present(tenant)
    await go_back(follow)

    await release.assert_nothing_left(tenant, timeout=20)
    for order in pair.orders:
        status = await order.status()
        assert (status["presented"], status["processing"]) == (False, False)
        assert await order.at_ca() == ["pending"]

    await follow(*manual.blocks(PAGE, "Uninstall"))
    assert not await our_crds(api) and not await api.get("namespaces", release.namespace)
    roles = await api.list("clusterroles", labels=INSTANCE)
    assert not roles + await api.list("clusterrolebindings", labels=INSTANCE)


async def test_cert_manager_finishes_what_the_manuals_rollback_hands_back(
    cert_manager, release, follow, tenant, zones
):
    install, _, solve = manual.blocks(PAGE, "Switch")
    ((values,),) = manual.blocks(PAGE, "Switch", "yaml")
    await follow(install)
    peer = await cert_manager.start(*yaml.safe_load(values)["extraArgs"])
    await follow(solve)
    certificates = {}
    for name, solver in {"http": http01(), "dns": rfc2136()}.items():
        await cert_manager.issuer(solver, name, annotations=held())
        certificates[name] = await cert_manager.certificate(tenant.host(name), issuer=name)
    await eventually(tenant.ready_pods)
    await eventually(lambda: zones.lookup(f"_acme-challenge.{tenant.host('dns')}"))

    await go_back(follow)
    peer.kill()
    await cert_manager.start()
    await follow(*manual.blocks(PAGE, "Uninstall"))

    for name, secret in certificates.items():
        assert certificate_names(await cert_manager.issued(secret)) == [tenant.host(name)]
    assert [order["status"]["state"] for order in await tenant.list("orders")] == ["valid"] * 2
    await release.assert_nothing_left(tenant)
