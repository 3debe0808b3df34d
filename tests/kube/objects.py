"""Manifests that several tests need."""

CONTAINER = {"name": "main", "image": "localhost/app:1"}


def manifest(api_version, kind, name, *, labels=None, **fields):
    metadata = {"namespace": "default", "name": name, "labels": labels or {}}
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **fields}


def pod(name, *, labels=None, **spec):
    return manifest("v1", "Pod", name, labels=labels, spec={"containers": [CONTAINER], **spec})


def daemon_set(name, **spec):
    labels = {"app": name}
    template = {"metadata": {"labels": labels}, "spec": {"containers": [CONTAINER], **spec}}
    spec = {"selector": {"matchLabels": labels}, "template": template}
    return manifest("apps/v1", "DaemonSet", name, spec=spec)


def budget_for(app, name=None, **spec):
    """A PodDisruptionBudget that keeps one pod of the app available."""
    spec = {"minAvailable": 1, "selector": {"matchLabels": {"app": app}}} | spec
    return manifest("policy/v1", "PodDisruptionBudget", name or f"keep-{app}", spec=spec)
