"""The validator's pod is Ready where driver and toolkit work. Upgrades take that as their proof."""

from rbln_operator.manifests import literal_env, mount, rule, with_default_requests

from .. import names
from ..api.components import Check, Component, Validator
from ..api.policy import VM_PASSTHROUGH
from ..pods import VALIDATIONS, Mount
from .operand import Container, Operand, OperandInputs, Pod
from .parts import CDI_ROOT, DRIVER_CHECK_MOUNTS, HOST_DEV, HOST_SYS, check, inline

_RESULTS = VALIDATIONS.mount(propagation="Bidirectional")
_CHROOT_TMP = Mount({"name": "chroot-tmp", "emptyDir": {}}, mount("chroot-tmp", "/host/tmp"))


def _pod(inputs: OperandInputs) -> Pod:
    validator = inputs.validator
    env = [*literal_env(TMPDIR=VALIDATIONS.path), *validator.env]
    binding = check(
        inputs,
        "rbln-binding-validation",
        "vfio-pci",
        "assert-rbln",
        mounts=[VALIDATIONS.mount(), HOST_SYS.mount()],
    )
    driver = check(
        inputs,
        "driver-validation",
        "driver",
        env=[*env, *(validator.driver or Check()).env],
        mounts=[*DRIVER_CHECK_MOUNTS, HOST_DEV.mount("/host/dev"), _CHROOT_TMP],
    )
    toolkit = check(
        inputs,
        "toolkit-validation",
        "toolkit",
        env=[*env, *(validator.toolkit or Check()).env],
        mounts=[_RESULTS, CDI_ROOT.mount()],
    )
    withdraw = {"exec": {"command": ["sh", "-c", inline("validator-stop.sh")]}}
    main = Container(
        image=validator,
        command=["sh", "-c"],
        args=[inline("validator-idle.sh")],
        env=env,
        resources=validator.resources and with_default_requests(validator.resources),
        mounts=[_RESULTS],
        more={"lifecycle": {"preStop": withdraw}},
    )
    first = [] if inputs.spec.workload_type == VM_PASSTHROUGH else [binding]
    return Pod(init=[*first, driver, toolkit], main=main, more={"hostPID": True})


OPERAND = Operand(
    id=names.VALIDATOR,
    # Always on, and placed by `podDefaults` alone.
    settings=lambda spec: Component(
        image=Validator().image, update_strategy=(spec.validator or Validator()).update_strategy
    ),
    pod=_pod,
    rules=[
        rule("", "pods", "get list watch create update patch delete"),
        rule("apps", "daemonsets", "get list watch"),
    ],
    cluster_rules=lambda _: [rule("", "nodes", "get list watch")],
)
