"""A model fleet whose nodes and pods have labels, for rings, deferral, gangs and acceptance."""

from rbln_operator import Key
from rbln_operator.kinds import Node
from rbln_operator.nodes import Workload
from rbln_operator.rollout import Settings, UpgradePolicy
from rbln_operator.runtime import Draft
from tests.rollout.test_plan import Chronicle, Present, inspect, inspector_of
from tests.rollout.test_second_attempts import Scene
from tests.rollout.world import DEVICES, KEYS, Operator, Report, with_policy


class Site(Scene):
    """`pools` gives the nodes of each value of the label `pool`, such as `staging="ab"`."""

    def __init__(self, pools, **policy):
        self.world = Chronicle(UpgradePolicy(auto_upgrade=True))
        self.operator = Operator(self.world)
        for pool, names in pools.items():
            for name in names:
                self.world.add_node(name, pool=pool)
        self.settle()
        with_policy(self.world, **policy)

    def work(self, digest=None, *, but=""):
        """Go on while the clock stands still. The kubelets of `but` do nothing."""
        world = self.world
        if digest:
            world.set_template(digest=digest)
        for _ in range(300):
            before = len(world.past)
            self.operator.work()
            for name in (name for name in world[Node] if name not in but):
                world.run_kubelet(name)
            if len(world.past) == before:
                return
        raise AssertionError("the rollout never comes to rest")

    def after(self, seconds):
        self.world.now += seconds
        self.work()

    def on(self, digest):
        return "".join(sorted(name for name, its in self.drivers.items() if its == digest))

    def node(self, name):
        return self.world[Node][name]

    def waits_for(self, name):
        return inspect(self.world)[name].waits_for

    def run_job(self, job, nodes, namespace="default"):
        for name in nodes:
            self.world.add_workload(name, "job", job=job)
            pod = list(self.world[Workload].values())[-1]
            self.world.put(pod.replace(key=Key(namespace, pod.name)))

    def end_jobs(self, nodes):
        for pod in [pod for name in nodes for pod in self.world.on(name, Workload)]:
            self.world.remove(pod)

    @property
    def rings(self):
        world, settings = self.world, Settings(self.world["policy"], DEVICES)
        found = inspector_of(world).inspect(Draft(Present(world)), settings, world.now)
        return {ring.name: ring for ring in found.progress.rings}

    def approve(self, ring):
        value = self.rings[ring].revisions["driver"]
        self.world.put(Report(Key("", "policy"), annotations={KEYS.approval_of(ring): value}))

    @property
    def most_out(self):
        """The largest set of nodes that were cordoned at one moment."""
        moments = (past[Node].values() for past in self.world.past)
        return max(({n.name for n in nodes if n.unschedulable} for nodes in moments), key=len)
