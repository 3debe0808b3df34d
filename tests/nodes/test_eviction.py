"""What each answer to an eviction leads to. The proxy gives those that are hard to provoke."""

import pytest

from rbln_operator.kube import Client, Key, Owner, Selector, load_connection
from rbln_operator.nodes import Block, Budget, Evictor, Workload, blocks, why_present

POD = Workload(Key("default", "job"), uid="its-uid", labels={"app": "job"})
BUDGET = Budget(Key("default", "guard"), selector=Selector.parse("app=job"), allowed=5)


def because(reason):
    return {"details": {"causes": [{"reason": reason}]}}


@pytest.mark.parametrize(
    ("code", "answer", "again", "final", "says"),
    [
        (404, {}, None, None, "is being evicted"),
        (403, {"status": because("NamespaceTerminating")}, None, None, "is being evicted"),
        (409, {"status": {"message": "another UID"}}, 1, False, "was refused: another UID"),
        (
            429,
            {"status": because("DisruptionBudget")},
            5,
            False,
            "PodDisruptionBudget default/guard",
        ),
        (429, {"retry_after": 9, "status": {"message": "slow"}}, 9, False, "was refused: slow"),
        (500, {"status": {"message": "webhook down"}}, 1, False, "was refused: webhook down"),
        (403, {"status": {"details": {"kind": "poddisruptionbudget"}}}, 30, False, "was refused"),
        (403, {"status": {"message": "not you"}}, 1, False, "was refused: not you"),
        (400, {"status": {"message": "denied"}}, 1, False, "was refused: denied"),
    ],
)
async def test_the_reaction_to_an_answer(proxy, code, answer, again, final, says):
    refusing, evictor = proxy.reject(code, path="/eviction", **answer), Evictor()
    async with Client(load_connection(proxy.kubeconfig)) as client:
        due = await evictor.evict(client, [POD], [BUDGET])

    refusal = evictor.refusals.get(POD.uid)
    assert refusing.hits == 1
    assert due is None if again is None else again - 1 <= due <= again
    assert (refusal and refusal.final) == final
    assert says in why_present(POD, [BUDGET], refusal)


async def test_a_refused_pod_is_asked_for_again_as_soon_as_its_budget_changes(proxy):
    refusing = proxy.reject(429, path="/eviction", retry_after=600)
    async with Client(load_connection(proxy.kubeconfig)) as client:
        evictor, hits = Evictor(), []
        for budget in (BUDGET, BUDGET, BUDGET.replace(allowed=6)):
            await evictor.evict(client, [POD], [budget])
            hits.append(refusing.hits)
    assert hits == [1, 1, 2]


@pytest.mark.parametrize(
    ("owner", "fields", "block"),
    [
        (("apps/v1", "DaemonSet"), {"has_empty_dir": True}, Block.DAEMON_SET),
        (None, {"has_empty_dir": True}, Block.EMPTY_DIR),
        (None, {}, Block.NO_CONTROLLER),
        (("v1", "Node"), {"is_mirror": True}, Block.MIRROR),
        (("apps.kruise.io/v1alpha1", "DaemonSet"), {}, None),
    ],
)
def test_a_pod_gets_the_first_block_that_applies(owner, fields, block):
    owners = (Owner(*owner, "owner", "uid", controller=True),) if owner else ()
    pod = POD.replace(owners=owners, **fields)

    assert blocks([pod], force=False, delete_empty_dir=False) == ({block: [pod]} if block else {})
    lasting = [block] if block in (Block.DAEMON_SET, Block.MIRROR) else []
    assert list(blocks([pod], force=True, delete_empty_dir=True)) == lasting
