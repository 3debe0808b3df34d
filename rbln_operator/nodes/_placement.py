"""Whether the DaemonSet controller would give a node a new pod."""

from ..kinds import DaemonSet, Node, Taint

# Kubernetes gives every DaemonSet's pods these tolerations.
_ALWAYS_TOLERATED = frozenset(
    Taint(key=f"node.kubernetes.io/{name}", effect=effect)
    for effect, names in (
        ("NoExecute", ("not-ready", "unreachable")),
        ("NoSchedule", ("disk-pressure", "memory-pressure", "pid-pressure", "unschedulable")),
    )
    for name in names
)
_NO_NETWORK = Taint(key="node.kubernetes.io/network-unavailable", effect="NoSchedule")


def why_not_selected(daemon_set: DaemonSet, node: Node) -> str:
    """A clause about the DaemonSet's selector or affinity. Empty if the node is one of its own."""
    for key, value in daemon_set.node_selector.items():
        if node.labels.get(key) != value:
            return f"it needs the label {key}={value}"
    terms, fields = daemon_set.node_affinity, {"metadata.name": node.name}
    if terms is None or any(a.matches(node.labels) and b.matches(fields) for a, b in terms):
        return ""
    return "its node affinity leaves the node out"


def why_not_placed(daemon_set: DaemonSet, node: Node) -> str:
    """As `why_not_selected`, or about a taint. A pod that runs there already may well stay."""
    if why := why_not_selected(daemon_set, node):
        return why
    for taint in node.taints:
        is_harmless = (
            taint.effect == "PreferNoSchedule"
            or taint in _ALWAYS_TOLERATED
            or (taint == _NO_NETWORK and daemon_set.host_network)
        )
        if not (is_harmless or any(each.tolerates(taint) for each in daemon_set.tolerations)):
            return f"it does not tolerate the taint {taint}"
    return ""
