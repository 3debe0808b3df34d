"""Where the chart and the samples are, and `helm template`."""

import json
import subprocess
from pathlib import Path

import yaml

ROOT = Path(__file__).parents[2]
CHART = ROOT / "deploy/helm/rbln-npu-operator"
SAMPLES = ROOT / "deploy/samples"


def policy_of_the_guide():
    guide = (ROOT / "docs/serving-and-training.md").read_text()
    return yaml.safe_load(guide.split("```")[1].removeprefix("yaml"))["upgradePolicy"]


class Chart:
    """Values are YAML as a person wrote it, or anything that JSON can say."""

    def __init__(self, control_plane):
        self._helm, self._environ = control_plane.binary("helm"), control_plane.environ

    def render(self, values="", *flags, release="rbln-npu-operator"):
        """The objects, by kind and name."""
        done = self._template(values, flags, release)
        assert done.returncode == 0, done.stderr
        objects = filter(None, yaml.load_all(done.stdout, yaml.CSafeLoader))
        return {(each["kind"], each["metadata"]["name"]): each for each in objects}

    def refusal(self, values="", *flags):
        done = self._template(values, flags, "rbln-npu-operator")
        assert done.returncode == 1
        return done.stderr

    def notes(self, values=""):
        done = self._template(values, ["--dry-run=client"], "rbln-npu-operator", verb="install")
        assert done.returncode == 0, done.stderr
        return done.stdout.partition("\nNOTES:\n")[2]

    def _template(self, values, flags, release, verb="template"):
        image = "--set=operator.image.repository=ours/operator"
        return subprocess.run(
            [self._helm, verb, release, CHART, "-n", "rbln-system", "-f-", image, *flags],
            input=values if isinstance(values, str) else json.dumps(values),
            env=self._environ,
            capture_output=True,
            encoding="utf-8",
            check=False,
        )
