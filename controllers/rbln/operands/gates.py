"""Operands whose init containers ask the API server whether the node's driver is current."""

from collections.abc import Callable, Sequence

from attrs import evolve

from rbln_operator.kinds import EnvVar
from rbln_operator.kube import Manifest
from rbln_operator.manifests import literal_env, rule

from .. import pods
from ..pods import VALIDATIONS
from .operand import Container, Operand, OperandInputs, Pod
from .parts import HOST_SYS, check

GATE = "component-gate"
_LIST_DRIVERS = rule("rebellions.ai", "rblndrivers", "list")


def gate(inputs: OperandInputs, component: str, *on_vm_nodes: EnvVar) -> Container:
    """A gate that runs on VM nodes is told their default workload, and looks at their devices."""
    results = VALIDATIONS.mount(propagation="HostToContainer")
    return check(
        inputs,
        GATE,
        *("gate", "--component", component),
        env=[*pods.WHEREABOUTS, *on_vm_nodes],
        mounts=[results, *([HOST_SYS.mount(read_only=True)] if on_vm_nodes else [])],
    )


def gated(operand: Operand) -> Operand:
    return _reading(_behind(operand, lambda _: ()))


def gated_by_default_workload(operand: Operand) -> Operand:
    behind = _behind(operand, lambda it: literal_env(DEFAULT_WORKLOAD_TYPE=it.spec.workload_type))
    return _reading(behind, _LIST_DRIVERS)


def gated_by_policy(operand: Operand) -> Operand:
    """Its gate reads the default workload from the policy, so a change of that restarts no pod."""

    def cluster_rules(inputs: OperandInputs) -> list[Manifest]:
        read = rule("rebellions.ai", "rblnclusterpolicies", "get")
        return [*operand.cluster_rules(inputs), {**read, "resourceNames": [inputs.policy]}]

    behind = _behind(operand, lambda it: literal_env(CLUSTER_POLICY_NAME=it.policy))
    return _reading(evolve(behind, cluster_rules=cluster_rules), _LIST_DRIVERS)


def finding_its_driver(operand: Operand, *, may_read: bool = False) -> Operand:
    """Its check of the driver is told where it runs. `may_read`: it has the permissions already."""

    def told(step: Container) -> Container:
        is_of_driver = step.name == "driver-validation"
        return evolve(step, env=[*step.env, *pods.WHEREABOUTS]) if is_of_driver else step

    finding = _with_pod(operand, lambda pod, _: evolve(pod, init=list(map(told, pod.init))))
    return finding if may_read else _reading(finding)


def without_variable(operand: Operand, name: str) -> Operand:
    def change(pod: Pod, _: OperandInputs) -> Pod:
        env = [each for each in pod.main.env if each.name != name]
        return evolve(pod, main=evolve(pod.main, env=env))

    return _with_pod(operand, change)


def _behind(operand: Operand, env: Callable[[OperandInputs], Sequence[EnvVar]]) -> Operand:
    return _with_pod(operand, lambda pod, it: evolve(pod, init=[gate(it, operand.id, *env(it))]))


def _with_pod(operand: Operand, change: Callable[[Pod, OperandInputs], Pod]) -> Operand:
    return evolve(operand, pod=lambda inputs: change(operand.pod(inputs), inputs))


def _reading(operand: Operand, *further: Manifest) -> Operand:
    def extras(inputs: OperandInputs) -> list[Manifest]:
        reader = pods.reader(f"{operand.name}-node-viewer", operand.name, inputs.namespace, further)
        return [*reader, *operand.extras(inputs)]

    return evolve(operand, extras=extras)
