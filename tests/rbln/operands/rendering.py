"""An operand's objects, and a short notation to compare them in."""

from rbln_controllers.rbln.api.policy import PolicySpec
from rbln_controllers.rbln.operands import OperandInputs
from rbln_controllers.rbln.releases import release_of
from rbln_operator.kube import decode, encode

REQUIRED = (
    "devicePlugin",
    "metricsExporter",
    "npuFeatureDiscovery",
    "containerToolkit",
    "sandboxDevicePlugin",
    "vfioManager",
    "driver",
)
_SHORT = {
    "Directory": "dir",
    "DirectoryOrCreate": "create",
    "Socket": "socket",
    "HostToContainer": "from-host",
    "Bidirectional": "both-ways",
}


def objects(component, *, openshift=False, runtime="containerd", **spec):
    """By `Kind/name`. Every operand is on."""
    whole = {name: {} for name in REQUIRED} | {"draKubeletPlugin": {"enabled": True}} | spec
    release = release_of(given := decode(whole, PolicySpec))
    site = OperandInputs(
        spec=release.reading_of(given),
        namespace="ns",
        openshift=openshift,
        runtime=runtime,
        policy="the-policy",
    )
    [operand] = [each for each in release.operands if each.id == component]
    return {f"{o['kind']}/{o['metadata']['name']}": encode(o) for o in operand.objects(site)}


def daemon_set(component, **options):
    return objects(component, **options)[f"DaemonSet/rbln-{component}"]


def pod(component, **options):
    return daemon_set(component, **options)["spec"]["template"]["spec"]


def containers(spec):
    return [*spec["initContainers"], *spec["containers"]]


def runs(container):
    return container.get("command", []) + container.get("args", [])


def env(container):
    def value(variable):
        if source := variable.get("valueFrom"):
            return f"<{source['fieldRef']['fieldPath']}>"
        return variable.get("value", "")

    return [f"{variable['name']}={value(variable)}" for variable in container.get("env", ())]


def mounts(spec, container):
    """Each as `volume source kind`, then where if that differs from the source, and its flags."""
    volumes = {volume["name"]: volume for volume in spec["volumes"]}
    lines = set()
    for mount in container["volumeMounts"]:
        match volumes[mount["name"]]:
            case {"hostPath": {"path": source, "type": kind}}:
                kind = _SHORT[kind]
            case {"configMap": {"name": name, "defaultMode": mode}}:
                source, kind = f"{name}[{mount['subPath']}]", f"{mode:o}"
            case {"emptyDir": {}}:
                source, kind = "", "empty"
        words = (
            mount["name"],
            source,
            kind,
            mount["mountPath"] != source and f"at {mount['mountPath']}",
            mount.get("readOnly") and "ro",
            _SHORT.get(mount.get("mountPropagation")),
        )
        lines.add(" ".join(filter(None, words)))
    return lines


def grants(role):
    return {
        f"{group}/{resource}": " ".join(rule["verbs"])
        for rule in role["rules"]
        for group in rule["apiGroups"]
        for resource in rule["resources"]
    }
