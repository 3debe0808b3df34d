"""An emptyDir in memory needs a smaller permission than one on disk."""

import pytest

from rbln_operator.nodes import NodeDrain, Workload

OWNER = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "a", "uid": "1", "controller": True}


@pytest.mark.parametrize(
    ("media", "may_lose", "remedy"),
    [
        (["Memory"], "", "memory"),
        (["Memory", "Memory"], "memory", ""),
        (["Memory"], "disk", ""),
        (["Memory", ""], "memory", "disk"),
        ([None], "memory", "disk"),
        (["HugePages"], "memory", "disk"),
        ([], "", ""),
    ],
)
def test_a_pod_is_blocked_unless_all_its_data_may_be_lost(media, may_lose, remedy):
    volumes = [{"emptyDir": {} if each is None else {"medium": each}} for each in media]
    spec = {"containers": [], "volumes": [*volumes, {"hostPath": {"path": "/"}}]}
    pod = Workload.from_manifest(
        {"metadata": {"name": "a", "ownerReferences": [OWNER]}, "spec": spec}
    )

    settings = ((name, name == may_lose) for name in ("force", "disk", "memory"))

    assert NodeDrain([pod]).blocked(*settings).partition("(set ")[2].partition("=")[0] == remedy
