"""P12, judged at each write that says that something is done, pulled or Ready."""

from tests.shared_fleet import objects as o
from tests.shared_fleet.operators import CHIPS, MAINTENANCE
from tests.shared_fleet.safety import on_write
from tests.shared_fleet.sight import drivers_seen, nodes_seen, pods_seen, versions_seen


def _transition(write, by):
    """The writer's accelerator, and the node's state before and after."""
    chip = CHIPS.get(by.holder)
    return chip, chip and o.state_of(write.old, chip), chip and o.state_of(write.new, chip)


@on_write("Node")
def done_is_said_of_a_ready_driver(world, write, by):
    chip, before, after = _transition(write, by)
    # A node that waits for its uncordon has been seen to work. One that is down cannot be seen.
    if after == o.DONE and before not in (o.DONE, o.VALIDATED) and o.is_ready(write.old):
        name = o.name_of(write.new)
        is_seen = any(pod and o.is_ready(pod) for pod in drivers_seen(world, by, chip, name))
        world.require(is_seen, "P12", f"{by} calls {name} done, which has no Ready driver")


@on_write("Node")
def a_new_driver_needs_a_new_validation(world, write, by):
    chip, before, after = _transition(write, by)
    if before != o.VALIDATING or after not in (o.VALIDATED, o.DONE) or not chip.validator_labels:
        return
    name = o.name_of(write.new)
    validators = pods_seen(world, by, name, lambda pod: o.is_validator(pod, chip))
    # Timestamps are in whole seconds, so of two pods of one second neither is the older.
    births = {pod["metadata"]["creationTimestamp"] for pod in validators if pod and o.is_ready(pod)}
    has_passed = any(
        o.uid_of(pod) in world.cluster.validated or pod["metadata"]["creationTimestamp"] in births
        for pod in filter(None, drivers_seen(world, by, chip, name))
    )
    world.require(has_passed, "P12", f"{by} passed the driver of {name}, which nothing validated")


@on_write("Node")
def pulled_is_said_of_an_image_that_is_there(world, write, by):
    if (chip := CHIPS.get(by.holder)) is None or not o.has_passed_its_checks(write, chip):
        return
    if all(spec["upgrade"].get("prePullImage") for spec in world.specs_seen_by(by)):
        name, uid, versions = (
            o.name_of(write.new),
            o.uid_of(write.new),
            versions_seen(world, by, chip),
        )
        has_pod = any(
            d and o.version_of(d) in versions for d in drivers_seen(world, by, chip, name)
        )
        has_image = any((uid, version) in world.cluster.pulled for version in versions)
        world.require(
            has_pod or has_image, "P12", f"{by} went on with {name}, with no image pulled"
        )


@on_write("NodeMaintenance")
def ready_is_said_of_a_node_that_is_held(world, write, by):
    if write.new and o.is_ready(write.new) and not o.is_ready(write.old):
        name, node = o.name_of(write.new), o.node_of(write.new)
        is_held = any(n and MAINTENANCE in o.holders_of(n) for n in nodes_seen(world, by, node))
        world.require(is_held, "P12", f"{by} calls {name} Ready, and does not hold {node}")


@on_write("Node")
def ready_is_withdrawn_before_the_hold(world, write, by):
    ended = set(o.listed_on(write.old)) - set(o.listed_on(write.new))
    for request in world.server.all("NodeMaintenance") if ended else ():
        if any(o.is_hold_of(request, each) for each in ended):
            name, kind = o.name_of(request), "NodeMaintenance"
            states = world.server.states(kind, name, by.cached(kind))
            is_ready = all(each and o.is_ready(each) for each in states)
            world.require(not is_ready, "P12", f"{by} let go of the node of {name}, which is Ready")
