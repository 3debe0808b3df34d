"""The built-in projections, of objects as the real control plane makes them."""

from rbln_operator import Key, View
from rbln_operator.kinds import Container, DaemonSet, Node, Pod, Secret
from tests.kube.objects import CONTAINER, daemon_set

KEY = Key("default", "agent")


async def test_a_node_shows_its_state_and_only_vendors_resources(cluster):
    await cluster.create({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "one"}})
    bare = await cluster.get(Node, "one")
    assert (bare.ready, bare.unschedulable, bare.extended_resources) == (False, False, {})

    status = {
        "conditions": [{"type": "Ready", "status": "True"}],
        "allocatable": {"cpu": "4", "example.com/npu": "8"},
        "nodeInfo": {"bootID": "b1", "containerRuntimeVersion": "containerd://1.7.2"},
    }
    await cluster.patch(bare, {"status": status}, subresource="status")
    node = await cluster.patch(bare, {"spec": {"unschedulable": True}})
    assert (node.ready, node.unschedulable, node.boot_id) == (True, True, "b1")
    assert node.container_runtime == "containerd://1.7.2"
    assert node.extended_resources == {"example.com/npu": "8"}


async def test_a_daemon_set_and_its_pod_show_their_containers_and_counts(cluster, kubelets):
    env = [
        {"name": "SET", "value": "1"},
        {"name": "EMPTY", "value": ""},
        {"name": "NODE", "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}},
    ]
    main = Container("main", CONTAINER["image"], {"SET": "1", "EMPTY": ""})
    await kubelets.add_node("one")
    await cluster.create(
        daemon_set(
            KEY.name,
            containers=[CONTAINER | {"env": env}],
            initContainers=[CONTAINER | {"name": "first"}],
        )
    )
    agent = await cluster.wait_for(DaemonSet, KEY, lambda d: d.ready)
    assert (agent.observed, agent.desired, agent.updated, agent.unavailable) == (True, 1, 1, 0)
    assert agent.containers == (main,)

    [pod] = await cluster.list(View(Pod, labels="app=agent"))
    assert (pod.node, pod.phase, pod.ready) == ("one", "Running", True)
    assert pod.controller.is_a(DaemonSet)
    assert pod.containers == (Container(main.name, main.image, main.env, ready=True),)
    assert pod.init_containers[0].terminated


async def test_a_daemon_sets_pod_knows_its_node_before_it_is_scheduled(cluster, kubelets):
    await kubelets.add_node("one")
    view = View(Pod, labels="app=agent", fields="spec.nodeName=")
    await cluster.create(daemon_set(KEY.name, schedulerName="absent"))
    async with cluster.mirror(view) as seen:
        [pod] = await seen.until(lambda: seen.all(view))
    assert (pod.node, pod.phase, pod.ready) == ("one", "Pending", False)


def test_a_secrets_data_is_not_in_its_repr():
    assert "aHVudGVyMg" not in repr(Secret(KEY, data={"password": "aHVudGVyMg=="}))
