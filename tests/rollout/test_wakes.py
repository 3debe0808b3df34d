"""Which changes of a driver's or validator's pod are worth a look at its node."""

import pytest
from attrs import evolve

from rbln_operator import Key
from rbln_operator.kinds import Container, Pod
from rbln_operator.rollout._engine.wakes import _as_news

MANAGER, DRIVER = Container("manager", "a:1"), Container("driver", "b:1")
NEW = Pod(Key("ours", "driver"), node="n", init_containers=(MANAGER,), containers=(DRIVER,))
STOPPING = NEW.replace(phase="Running", ready=True, deletion_time=1)


def with_manager(**status):
    return NEW.replace(init_containers=(evolve(MANAGER, **status),))


@pytest.mark.parametrize(
    ("old", "new", "is_news"),
    [
        (NEW, with_manager(waiting="PodInitializing"), False),
        (with_manager(waiting="PodInitializing"), with_manager(waiting=""), False),
        (STOPPING, STOPPING.replace(phase="Failed", ready=False), False),
        (NEW, with_manager(waiting="ErrImagePull"), True),
        (NEW, with_manager(waiting="CrashLoopBackOff"), True),
        (NEW, with_manager(restarts=1), True),
        (NEW, with_manager(terminated=True, exit_reason="Completed"), True),
        (NEW, with_manager(terminated=True, exit_reason="Error"), True),
        (NEW, NEW.replace(phase="Running"), True),
        (NEW, NEW.replace(phase="Failed"), True),
        (NEW, NEW.replace(deletion_time=1), True),
        (NEW, NEW.replace(annotations={"a": "b"}), True),
        (NEW.replace(phase="Running"), NEW.replace(phase="Running", ready=True), True),
    ],
)
def test_only_the_steps_of_an_ordinary_start_or_stop_are_no_news(old, new, is_news):
    assert (_as_news(old) != _as_news(new)) == is_news
