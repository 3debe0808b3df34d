"""The `rbln-operator` command."""

from collections.abc import Sequence
from importlib.metadata import version

from rbln_operator.commands import TYPES_COMMAND, Command, CommandLine

from .. import ascend, rbln
from ..catalog import OPERATORS
from . import control_plane, crds, demo, preflight, run, starter

_LINE = CommandLine(
    name="rbln-operator",
    spelled="kubectl rbln",
    accelerators={"rbln": rbln.accelerator, "ascend": ascend.accelerator},
    lifecycles=lambda: [each.lifecycle() for each in OPERATORS.values()],
    lease=run.LEASE,
    operator_labels="control-plane=controller-manager",
)
_OWN = {"run": run, "crds": crds, "demo": demo, "preflight": preflight}
_FOR_AUTHORS = {"new": starter, "control-plane": control_plane}


def main(argv: Sequence[str] | None = None) -> int:
    own, for_authors = (
        {name: Command(each.HELP, each.add_flags, each.main) for name, each in modules.items()}
        for modules in (_OWN, _FOR_AUTHORS)
    )
    commands = own | _LINE.commands | for_authors | {"types": TYPES_COMMAND}
    about, release = "Operates Rebellions NPUs on Kubernetes.", version("rbln-operator")
    return _LINE.main(argv, commands=commands, description=about, version=release)


def kubectl(argv: Sequence[str] | None = None) -> int:
    """Installed as `kubectl-rbln`, which kubectl finds as a plugin."""
    commands = {name: each for name, each in _LINE.commands.items() if name != "cleanup"}
    return _LINE.main(argv, commands=commands, prog=_LINE.spelled, version=version("rbln-operator"))
