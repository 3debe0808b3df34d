"""Bugs that the schedules must catch. Each replaces one public name of the library."""

import asyncio
from collections.abc import Callable
from typing import NamedTuple

from attrs import evolve

from rbln_operator import Client, Context
from rbln_operator.nodes import Cordon, Devices, Evictor, Slot
from rbln_operator.rollout import Accelerator, Keys, Revision, State
from rbln_operator.runtime import KeyedController
from tests.shared_fleet.operators import RELOAD, Policy

BUGS = []


class Bug(NamedTuple):
    owner: type
    name: str
    code: Callable
    promise: str
    seed: int


def planted(owner, name, *, breaks, seed):
    return lambda code: BUGS.append(Bug(owner, name, code, breaks, seed))


@planted(Slot, "is_past", breaks="P1", seed=62)
def trusts_its_cache_about_slots(slot, node):
    return True


@planted(Keys, "holds_slot", breaks="P1", seed=30)
def frees_the_slot_of_a_failed_node(keys, node, holds_slot=Keys.holds_slot):
    return holds_slot(keys, node) and keys.state_of(node) is not State.FAILED


@planted(Devices, "requested_by", breaks="P2", seed=1)
def overlooks_terminating_pods(devices, pod, requested_by=Devices.requested_by):
    return requested_by(devices, pod) and not pod.terminating


@planted(Devices, "requested_by", breaks="P3", seed=2)
def takes_every_device_for_its_own(devices, pod):
    return any("/" in name for name in pod.resources)


@planted(Evictor, "evict", breaks="P3", seed=6)
async def deletes_what_a_budget_protects(evictor, client, pods, budgets):
    for pod in pods:
        is_protected = any(budget.covers(pod) for budget in budgets)
        await (client.delete(pod) if is_protected else client.evict(pod))


@planted(Cordon, "held_by", breaks="P4", seed=700)
def takes_every_cordon_for_its_own(cordon, holder, held_by=Cordon.held_by, **options):
    return held_by(evolve(cordon, closed=False), holder, **options)


@planted(Cordon, "released_by", breaks="P4", seed=1)
def never_lifts_a_cordon(cordon, holder):
    return cordon.left_by(holder)


@planted(Slot, "is_needed", breaks="P5", seed=0)
def never_gives_a_slot_back(slot, node, is_held):
    return True


@planted(KeyedController, "__init__", breaks="wake-up", seed=567)
def is_not_woken_by_driver_pods(*arguments, watches, init=KeyedController.__init__, **options):
    kept = [each for each in watches if each.view != RELOAD.pods_by_node.view]
    init(*arguments, watches=kept, **options)


@planted(Context, "set_status", breaks="P6", seed=317)
async def reports_only_new_counts(ctx, obj, status, set_status=Context.set_status):
    if isinstance(obj, Policy) and status.driver_upgrade == obj.status.driver_upgrade:
        return obj
    return await set_status(ctx, obj, status)


@planted(Context, "set_status", breaks="P7", seed=0)
async def writes_a_default_into_the_spec(ctx, obj, status, set_status=Context.set_status):
    if isinstance(obj, Policy):
        obj = await ctx.client.patch(obj, {"spec": {"reboot": {"unattendedRecovery": False}}})
    return await set_status(ctx, obj, status)


@planted(Context, "set_status", breaks="P7", seed=0)
async def polls(ctx, obj, status, set_status=Context.set_status):
    async def look_again():
        await asyncio.sleep(3600)
        await ctx.client.get(type(obj), obj.key)

    ctx.start_task(look_again())
    return await set_status(ctx, obj, status)


@planted(Accelerator, "revision", breaks="P8", seed=60)
def upgrades_for_any_new_template(accelerator, obj):
    digest, template = Revision.of(obj)
    return Revision(digest + template, template)


@planted(Client, "patch", breaks="P1", seed=1)
async def writes_a_node_that_has_changed(client, obj, body, patch=Client.patch, **options):
    options["if_unchanged"] = options.get("if_unchanged") and obj.kind != "Node"
    return await patch(client, obj, body, **options)
