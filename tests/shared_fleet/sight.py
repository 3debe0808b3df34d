"""What a reconcile may have seen. A check blames it only for what held in all of that."""

from tests.shared_fleet import objects as o


def nodes_seen(world, by, name):
    return world.server.states("Node", name, by.cached("Node"))


def pods_seen(world, by, node, is_wanted):
    """The states of the node's pods of one sort, and None if there may have been no such pod."""
    found, is_certain = [], False
    for states in world.server.states_of_all("Pod", by.cached("Pod")).values():
        if pods := [pod for pod in states if pod and o.node_of(pod) == node and is_wanted(pod)]:
            found += pods
            is_certain |= all(states)
    return found if is_certain else [*found, None]


def drivers_seen(world, by, chip, node):
    return pods_seen(world, by, node, lambda pod: o.is_driver(pod, chip))


def versions_seen(world, by, chip):
    """Those that the driver's DaemonSet may have had."""
    daemon_sets = world.server.states("DaemonSet", chip.name, by.cached("DaemonSet"))
    return {o.version_of(each["spec"]["template"]) for each in daemon_sets}
