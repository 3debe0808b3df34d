"""A Helm release on the test cluster, whose pods really run.

The simulated kubelets start no container. So each pod of the operator's image is played here by a
process, with the pod's own command, arguments and environment, and its ServiceAccount's token.
"""

import asyncio
import shutil
import signal
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from yarl import URL

from e2e.harness import COMMAND
from rbln_operator import Key, View
from rbln_operator.kinds import Pod
from rbln_operator.kube import NotFound, Unstructured
from tests.deploy.chart import CHART
from tests.rbln.fleet import NAMESPACE

NAME = "rbln-npu-operator"
ACCOUNT = f"system:serviceaccount:{NAMESPACE}:{NAME}"
REPOSITORY = "ours/operator"
_PODS = View(Pod, namespace=NAMESPACE, labels=f"app.kubernetes.io/instance={NAME}")
_ConfigMap = Unstructured.of("v1", "ConfigMap")
# Pods have a network each, and processes do not.
FREE_PORTS = ("--health-probe-bind-address=127.0.0.1:0", "--metrics-bind-address=127.0.0.1:0")


class Outcome(NamedTuple):
    status: int
    output: str


async def run(control_plane, *argv, env=None):
    process = control_plane.spawn(argv, name=Path(argv[0]).name, env=env)
    return Outcome(await asyncio.to_thread(process.wait, 240), process.log())


class Release:
    def __init__(self, cluster, registry, folder):
        self.program = cluster.control_plane.binary("helm")
        self.hooks = []
        """The container's name and the outcome of each hook that has run, in order."""
        self.operators = []
        self.sources = {}
        """By image tag, a folder with another release of the operators' code."""
        self._cluster, self._plane = cluster, cluster.control_plane
        self._registry, self._folder = registry, folder

    async def helm(self, *args, succeeds=True):
        outcome = await run(self._plane, self.program, f"--namespace={NAMESPACE}", *args)
        assert (outcome.status == 0) == succeeds, (outcome.output, self.hooks)
        return outcome.output

    async def deploy(self, verb, *args, succeeds=True):
        """`helm install` or `helm upgrade` of our chart, with images from the local registry."""
        settings = (
            f"operator.image.registry={self._registry.host}",
            f"operator.image.repository={REPOSITORY}",
            f"operator.extraArgs={{{','.join(FREE_PORTS)}}}",
            f"driver.image.registry={self._registry.host}",
        )
        flags = (f"--set={setting}" for setting in settings)
        return await self.helm(verb, NAME, CHART, *flags, *args, succeeds=succeeds)

    async def until_operators_end(self):
        for process in self.operators:
            await asyncio.to_thread(process.wait, 90)

    def forbidden(self, since):
        """What the operator and the hooks were refused."""
        requests = self._plane.audit.requests(since=since)
        ours = [request for request in requests if request.user.startswith(ACCOUNT)]
        assert ours
        return [request for request in ours if request.code == 403]

    async def _play(self, pod, seen):
        def now():
            found = seen.get(_PODS, pod.key)
            return found if found and found.uid == pod.uid and not found.terminating else None

        await seen.until(lambda: not now() or now().ready)
        if not now():
            return
        process = await self._start(pod)
        try:
            if pod.controller.kind == "Job":
                status = await asyncio.to_thread(process.wait, 90)
                self.hooks.append((pod.containers[0].name, Outcome(status, process.log())))
                await self._report(pod, status)
            else:
                self.operators.append(process)
                await seen.until(lambda: not now(), timeout=600)
                process.send_signal(signal.SIGTERM)
                await asyncio.to_thread(process.wait, 90)
        finally:
            process.kill()
            process.wait()
            print(f"--- {pod.name}\n{process.log()[-10_000:]}")  # shown on failure

    async def _start(self, pod):
        raw = (await self._cluster.get(Unstructured.of("v1", "Pod"), pod.key)).to_manifest()
        [container], account = raw["spec"]["containers"], self._folder / pod.uid
        account.mkdir()
        token = await self._cluster.kubectl(
            "create", "token", f"--namespace={NAMESPACE}", raw["spec"]["serviceAccountName"]
        )
        (account / "token").write_text(token)
        (account / "namespace").write_text(NAMESPACE)
        shutil.copy(self._plane.ca_file, account / "ca.crt")
        server = URL(self._plane.server)
        env = {
            "KUBERNETES_SERVICE_HOST": server.host,
            "KUBERNETES_SERVICE_PORT": str(server.port),
            "RBLN_OPERATOR_SERVICE_ACCOUNT_DIR": str(account),
            "HOME": str(account),
            "PATH": str(COMMAND.parent),
            **{each["name"]: _value(each, raw) for each in container.get("env", ())},
        }
        for path, folder in (await self._mount_config_maps(raw["spec"], account)).items():
            env = {name: value.replace(path, str(folder)) for name, value in env.items()}
        if source := self.sources.get(container["image"].rpartition(":")[2]):
            env["PYTHONPATH"] = str(source)
        return self._plane.spawn(
            [*container["command"], *container["args"]], name=pod.name, env=env
        )

    async def _mount_config_maps(self, spec, root):
        """By mount path, the folder that stands for it."""
        volumes = {each["name"]: each.get("configMap") for each in spec.get("volumes", ())}
        folders = {}
        for mount in spec["containers"][0].get("volumeMounts", ()):
            if source := volumes[mount["name"]]:
                folder = folders[mount["mountPath"]] = root / mount["name"]
                folder.mkdir()
                found = await self._cluster.get(_ConfigMap, Key(NAMESPACE, source["name"]))
                for key, text in found.to_manifest()["data"].items():
                    (folder / key).write_text(text)
        return folders

    async def _report(self, pod, exit_code):
        [container] = pod.containers
        ended = {
            "name": container.name,
            "image": container.image,
            "ready": False,
            "state": {"terminated": {"exitCode": exit_code}},
        }
        status = {
            "phase": "Failed" if exit_code else "Succeeded",
            "conditions": [{"type": "Ready", "status": "False"}],
            "containerStatuses": [ended],
        }
        with suppress(NotFound):
            await self._cluster.patch(pod, {"status": status}, subresource="status")


def _value(variable, pod):
    if "valueFrom" not in variable:
        return variable.get("value", "").replace("$$", "$")
    part, field = variable["valueFrom"]["fieldRef"]["fieldPath"].split(".")
    return pod[part][field]


@asynccontextmanager
async def release_on(cluster, kubelets, registry, folder):
    """No release yet, and a node without NPUs for its pods."""
    await cluster.namespace(NAMESPACE)
    await kubelets.add_node("control")
    release, playing = Release(cluster, registry, folder), []
    async with cluster.mirror(_PODS) as seen:

        def on_pod(change):
            if change.old is None and f"/{REPOSITORY}:" in change.new.containers[0].image:
                playing.append(asyncio.create_task(release._play(change.new, seen)))

        seen.on_change(_PODS, on_pod)
        try:
            yield release
        finally:
            for task in playing:
                task.cancel()
            for result in await asyncio.gather(*playing, return_exceptions=True):
                if isinstance(result, Exception):
                    raise result
