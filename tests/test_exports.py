"""The public names. Each must work for ever, so adding one is a decision, made here."""

import inspect
from importlib import import_module
from pathlib import Path

import pytest

import rbln_operator

LIBRARY = Path(rbln_operator.__file__).parent
EXPORTS = {
    "rbln_operator": """
        Client Condition Conditions Context Controller Dependents Index Key Manager Requeue Resource
        TerminalError View Watch crd_for owned_by run with_conditions with_finalizer
    """,
    "rbln_operator.kinds": """
        Affinity ConfigMap Container DaemonSet EnvVar Node Pod ResourceRequirements Secret
        Toleration
    """,
    "rbln_operator.kube": """
        AlreadyExists ApiError Client Column Condition Conditions ConfigError Conflict Connection
        ConnectionFailed DecodeError Definition EMPTY Expired Forbidden Invalid Key KubeError
        Manifest NotFound Owner OwnershipError Resource Rule Schema Selector SelectorError
        TooManyRequests Unauthorized UnknownKind Unreachable Unstructured VersionTooLarge View
        crd_for decode encode find_condition load_connection metadata_of owned_by with_conditions
    """,
    "rbln_operator.manifests": """
        HostPathType MountPropagation cluster_role field_env host_path image_reference literal_env
        merge_env mount privileged pull_policy pull_secrets role rule service_account
        with_default_requests
    """,
    "rbln_operator.nodes": """
        BUDGETS_BY_NAMESPACE Block Budget Claims Cordon Devices Edit Evictor Ledger MOST_SLOTS
        Refusal Slot WORKLOADS WORKLOADS_BY_NODE Workload blocks holders live_workloads
        near_miss_warner pod_names some why_present
    """,
    "rbln_operator.rollout": """
        Accelerator Awaiting Canary Drain Forecast Input Inspection Inspector Keys
        Plan PodDeletion Progress RebootKeys RebootPolicy Revision Settings Standing State
        UpgradePolicy WaitForCompletion Window plan upgrade_controller
    """,
    "rbln_operator.runtime": """
        Backoff Cache Change Context Controller Dependents Draft Election Exporter Index
        KeyedController LeadershipLost Manager ManagerError Mirror NotWatched Pace Recorder
        Requeue Scrape TerminalError Watch all_of annotations_changed any_of changed content_changed
        generation_changed labels_changed matching mirror negated owners run run_until_signalled
        snapshot version_changed with_finalizer
    """,
    "rbln_operator.telemetry": """
        Logger Metrics configure_logging gauges get_logger log_context
    """,
    "rbln_operator.testing": """
        AuditLog AuditRecord Cluster ClusterError ControlPlane Fault FaultProxy Happening History
        Kubelets Process Registry SeenRequest Trouble fetch_binaries
    """,
}


@pytest.mark.parametrize("package", EXPORTS)
def test_a_package_exports_these_names_and_no_others(package):
    module = import_module(package)
    reachable = [
        name
        for name, value in vars(module).items()
        if not (name.startswith("_") or inspect.ismodule(value))
    ]
    assert sorted(module.__all__) == sorted(reachable) == sorted(EXPORTS[package].split())


def test_every_other_module_is_private():
    modules = {
        ".".join(path.relative_to(LIBRARY.parent).with_suffix("").parts).removesuffix(".__init__")
        for path in LIBRARY.rglob("*.py")
    }
    assert {name for name in modules if "._" not in name} == {
        *EXPORTS,
        "rbln_operator.testing.plugin",
    }


def test_the_front_door_is_documented_and_typed():
    assert [name for name in rbln_operator.__all__ if not vars(rbln_operator)[name].__doc__] == []
    assert (LIBRARY / "py.typed").is_file()


@pytest.mark.parametrize(("example", "limit"), [("greeter.py", 30), ("accelerator.py", 120)])
def test_the_surface_is_enough_for_a_short_operator(example, limit):
    source = (Path(__file__).parent.parent / "examples" / example).read_text()
    assert len(source.splitlines()) < limit
    assert "._" not in source
