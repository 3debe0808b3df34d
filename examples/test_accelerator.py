from accelerator import NAMESPACE, PRESENT, WarpDriver, WarpDriverSpec, controllers

from rbln_operator import Key
from rbln_operator.kinds import Node, Pod
from rbln_operator.testing import Cluster, Happening, Kubelets

NODES = ["a", "b", "c"]
OLD, NEW = "registry.example/warp:1", "registry.example/warp:2"
TRAINER = {"name": "main", "image": "trainer", "resources": {"limits": {"warp.example/chip": 1}}}
TRAINING = {
    "apiVersion": "apps/v1",
    "kind": "Deployment",
    "metadata": {"namespace": "default", "name": "training"},
    "spec": {
        "replicas": len(NODES),
        "selector": {"matchLabels": {"app": "training"}},
        "template": {
            "metadata": {"labels": {"app": "training"}},
            "spec": {"containers": [TRAINER]},
        },
    },
}


async def test_drivers_change_on_one_empty_node_at_a_time(
    cluster: Cluster, kubelets: Kubelets
) -> None:
    await cluster.install(WarpDriver)
    await cluster.namespace(NAMESPACE)
    for name in NODES:
        await kubelets.add_node(name, labels={PRESENT: "true"}, resources={"warp.example/chip": 1})

    async with cluster.running(*controllers()), cluster.mirror(Pod) as seen:

        def all_run(image: str) -> bool:
            pods = (pod for pod in seen.all(Pod) if pod.ready and not pod.terminating)
            return sorted(pod.node for pod in pods if pod.containers[0].image == image) == NODES

        driver = await cluster.create(WarpDriver(Key("", "cluster"), spec=WarpDriverSpec(OLD)))
        await cluster.create(TRAINING)
        await seen.until(lambda: all_run(OLD) and all_run("trainer"))

        async with cluster.history(Node, Pod) as history:
            await cluster.patch(driver, {"spec": {"image": NEW}})
            await seen.until(lambda: all_run(NEW) and all_run("trainer"))
            await cluster.wait_for(WarpDriver, driver.key, is_complete)
            assert safely_upgraded(await history.so_far()) == NODES


def is_complete(driver: WarpDriver) -> bool:
    progress = driver.status.driver_upgrade
    return progress is not None and (progress.state, progress.progress) == ("Complete", "3/3")


def safely_upgraded(happenings: list[Happening]) -> list[str]:
    """Replay what the API server stored, and return the nodes whose driver was deleted."""
    cordoned: dict[str, bool] = {}
    trainers: dict[str, str] = {}
    upgraded = set()
    for kind, event, raw in happenings:
        if kind == "Node":
            cordoned[raw["metadata"]["name"]] = Node.from_manifest(raw).unschedulable
            assert sum(cordoned.values()) <= 1
        elif (pod := Pod.from_manifest(raw)).namespace != NAMESPACE:
            trainers[pod.uid] = "" if event == "DELETED" else pod.node
        elif pod.terminating:
            assert cordoned[pod.node]
            assert pod.node not in trainers.values()
            upgraded.add(pod.node)
    assert not any(cordoned.values())
    return sorted(upgraded)
