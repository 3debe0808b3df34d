"""The `rbln-operator` command."""

from collections.abc import Sequence
from importlib.metadata import version

from rbln_operator.commands import Command, CommandLine

from .. import ascend, rbln
from ..catalog import OPERATORS
from . import crds, demo, preflight, run

_LINE = CommandLine(
    name="rbln-operator",
    spelled="kubectl rbln",
    accelerators={"rbln": rbln.accelerator, "ascend": ascend.accelerator},
    lifecycles=lambda: [each.lifecycle() for each in OPERATORS.values()],
    lease=run.LEASE,
    operator_labels="control-plane=controller-manager",
)
_OWN = {"run": run, "crds": crds, "demo": demo, "preflight": preflight}


def main(argv: Sequence[str] | None = None) -> int:
    own = {name: Command(each.HELP, each.add_flags, each.main) for name, each in _OWN.items()}
    about, release = "Operates Rebellions NPUs on Kubernetes.", version("rbln-operator")
    return _LINE.main(argv, commands=own | _LINE.commands, description=about, version=release)


def kubectl(argv: Sequence[str] | None = None) -> int:
    """Installed as `kubectl-rbln`, which kubectl finds as a plugin."""
    commands = {name: each for name, each in _LINE.commands.items() if name != "cleanup"}
    return _LINE.main(argv, commands=commands, prog=_LINE.spelled, version=version("rbln-operator"))
