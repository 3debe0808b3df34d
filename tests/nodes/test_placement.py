"""Our reading of where a DaemonSet's pods go, against the real DaemonSet controller's."""

from rbln_operator.kinds import DaemonSet, Node, Pod
from rbln_operator.nodes import why_not_placed

K8S = "node.kubernetes.io"
NODES = {
    "plain": ({"rank": "3"}, []),
    "unranked": ({}, []),
    "reserved": ({"rank": "7"}, [{"key": "team", "value": "a", "effect": "NoSchedule"}]),
    "emptied": ({"rank": "x"}, [{"key": "team", "value": "b", "effect": "NoExecute"}]),
    "shunned": ({"rank": "5"}, [{"key": "team", "effect": "PreferNoSchedule"}]),
}


def affinity(*terms):
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}
    return {"affinity": {"nodeAffinity": required}}


def rank(operator, *values):
    return {"matchExpressions": [{"key": "rank", "operator": operator, "values": values}]}


BY_NAME = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["unranked"]}]}
EVERYTHING = {"tolerations": [{"operator": "Exists"}]}
SPECS = {
    "bare": {},
    "everything": EVERYTHING,
    "by-key": {"tolerations": [{"key": "team", "operator": "Exists"}]},
    "by-value": {"tolerations": [{"key": "team", "value": "b"}]},
    "by-effect": {"tolerations": [{"operator": "Exists", "effect": "NoSchedule"}]},
    "selector": {"nodeSelector": {"rank": "5"}},
    "greater": affinity(rank("Gt", "4")) | EVERYTHING,
    "either": affinity(rank("NotIn", "3", "5") | BY_NAME, rank("Lt", "4"), {}),
}


def daemon_set(name, spec, image="image"):
    labels = {"app": name}
    pod = {"containers": [{"name": "main", "image": image}], **spec}
    template = {"metadata": {"labels": labels}, "spec": pod}
    return {
        "apiVersion": "apps/v1",
        "kind": "DaemonSet",
        "metadata": {"namespace": "default", "name": name},
        "spec": {"selector": {"matchLabels": labels}, "template": template},
    }


async def test_pods_go_where_we_say_they_would(cluster, kubelets, registry):
    for name, (labels, taints) in NODES.items():
        node = await kubelets.add_node(name, labels=labels)
        await cluster.patch(node, {"spec": {"taints": taints}})
    for name, spec in SPECS.items():
        await cluster.create(daemon_set(name, spec, f"{registry.host}/idle:1"))
    nodes, sets = await cluster.list(Node), await cluster.list(DaemonSet)
    expected = {(s.name, n.name) for s in sets for n in nodes if not why_not_placed(s, n)}
    assert 0 < len(expected) < len(NODES) * len(SPECS)

    async with cluster.mirror(Pod, DaemonSet) as seen:
        await seen.until(lambda: all(each.observed for each in seen.all(DaemonSet)))
        await seen.until(lambda: {(p.labels["app"], p.node) for p in seen.all(Pod)} == expected)
        assert sum(each.desired for each in seen.all(DaemonSet)) == len(expected)


def why(spec, *taints):
    raw = {"metadata": {"name": "n"}, "spec": {"taints": taints}}
    return why_not_placed(DaemonSet.from_manifest(daemon_set("d", spec)), Node.from_manifest(raw))


def test_the_cause_is_named():
    taint = {"key": "team", "value": "a", "effect": "NoSchedule"}
    assert why({}, taint) == "it does not tolerate the taint team=a:NoSchedule"
    assert why(SPECS["selector"]) == "it needs the label rank=5"


def test_what_kubernetes_tolerates_for_every_daemon_set():
    def taint(name):
        return {"key": f"{K8S}/{name}", "effect": "NoSchedule"}

    assert not why({}, taint("unschedulable"), taint("disk-pressure"))
    assert why({}, taint("not-ready"))
    assert why({}, taint("network-unavailable"))
    assert not why({"hostNetwork": True}, taint("network-unavailable"))
