"""A pause that grows, on a virtual clock."""

import asyncio

import pytest

from rbln_operator import Key, Watch
from rbln_operator.kinds import ConfigMap
from rbln_operator.runtime import KeyedController, Pace
from tests.runtime.reconciling import Calls


async def pauses(pace, seconds):
    """For a change at the start of each second."""
    seen = []
    for _ in range(seconds):
        seen.append(pace())
        await asyncio.sleep(1)
    return seen


@pytest.mark.looptime
async def test_it_grows_with_the_burst_and_starts_over_after_a_lull():
    pace = Pace()
    seen = await pauses(pace, 60)
    assert [seen[at] for at in (0, 5, 10, 20, 59)] == pytest.approx([0.5, 0.5, 1, 2, 2])
    await asyncio.sleep(1.5)
    assert await pauses(pace, 2) == [0.5, 0.5]


@pytest.mark.looptime
async def test_the_pace_for_a_status_grows_sooner_and_further():
    seen = await pauses(Pace.for_status(), 30)
    assert [seen[at] for at in (0, 2, 8, 20, 29)] == pytest.approx([0.5, 0.5, 2, 5, 5])


@pytest.mark.parametrize("limits", [{"first": -1}, {"first": 3}, {"longest": 0.1}])
def test_limits_that_make_no_sense_are_refused(limits):
    with pytest.raises(ValueError, match="first <= longest"):
        Pace(**limits)


async def test_a_watch_waits_as_long_as_its_pace_says(cluster):
    calls = Calls()

    async def reconcile(key, ctx):
        if key.name == "first":
            await ctx.client.create(ConfigMap(Key("default", "paced")))
        await calls(key.name, ctx)

    def watch(name, seconds):
        def keys(obj, _):
            return [Key("", name)] if obj.name == "paced" else []

        return Watch(ConfigMap, keys, after=Pace(first=seconds, longest=seconds))

    watches = [watch("late", 3600), watch("soon", 0.01)]
    controller = KeyedController("c", reconcile, watches=watches, start_with=[Key("", "first")])
    async with cluster.running(controller):
        assert await calls.before("soon") == ["first"]
