"""What the API server does with our CRDs."""

import pytest
import re2
from hypothesis import given, settings
from hypothesis import strategies as st

from rbln_controllers.maintenance.api import SELECTOR_GRAMMAR
from rbln_operator.kube import Invalid, Selector, SelectorError
from tests.maintenance.requestor import config_manifest, filters, request_manifest


async def test_the_server_fills_in_the_defaults(idle_requestor):
    create = idle_requestor.cluster.create
    request = await create(request_manifest("r", "a", waitForPodCompletion={}, drainSpec={}))
    config = await create(config_manifest())

    assert request.to_manifest()["spec"] == {
        "requestorID": "firmware.example.com",
        "nodeName": "a",
        "cordon": True,
        "waitForPodCompletion": {"timeoutSeconds": 0},
        "drainSpec": {"force": False, "timeoutSeconds": 300, "deleteEmptyDir": False},
    }
    assert config.to_manifest()["spec"] == {
        "maxParallelOperations": 1,
        "logLevel": "info",
        "maxNodeMaintenanceTimeSeconds": 3600,
    }


async def test_the_requestor_and_the_node_cannot_be_changed(idle_requestor):
    request = await idle_requestor.ask("r", "a")
    for change in ({"requestorID": "somebody.else"}, {"nodeName": "b"}):
        with pytest.raises(Invalid, match="Value is immutable"):
            await idle_requestor.cluster.patch(request, {"spec": change})


async def test_bad_input_is_refused_at_admission(idle_requestor):
    def draining(**spec):
        return request_manifest("r", "a", drainSpec=spec)

    refused = [
        (request_manifest("r", "a", by="x"), "requestorID"),
        (request_manifest("r", "a", by="no_underscores"), "requestorID"),
        (request_manifest("r", "Not A Node"), "nodeName"),
        (request_manifest("r", "a", additionalRequestors=["x", "x"]), "Duplicate"),
        (request_manifest("r", "a", waitForPodCompletion={"podSelector": "a b"}), "label selector"),
        (draining(podSelector="app in (web"), "label selector"),
        (draining(timeoutSeconds=-1), "timeoutSeconds"),
        (draining(podEvictionFilters=filters("*gpu")), "RE2"),
        (draining(podEvictionFilters=filters("(?=gpu)")), "RE2"),
        (draining(podEvictionFilters=[{}]), "needs byResourceNameRegex"),
        (config_manifest(maxParallelOperations="many"), "percentage"),
        (config_manifest(maxParallelOperations=-1), "from 0"),
        (config_manifest(maxUnavailable="10"), "percentage"),
        (config_manifest(logLevel="loud"), "logLevel"),
    ]
    for manifest, complaint in refused:
        with pytest.raises(Invalid, match=complaint):
            await idle_requestor.cluster.create(manifest)
    await idle_requestor.cluster.create(
        config_manifest(maxParallelOperations="30%", maxUnavailable=-1)
    )
    await idle_requestor.cluster.create(draining(podSelector="a.b/c=d, !e,f notin (g, h),i>1"))


WORDS = ["app", "a.b/c", "x_1", "7", "in", "notin", " in ", " notin ", "(a,b)", "()", *"=!<>(), \t"]


@settings(derandomize=True, max_examples=1000, deadline=None)
@given(st.lists(st.sampled_from(WORDS), max_size=6).map("".join))
def test_admission_refuses_no_valid_selector(text):
    try:
        Selector.parse(text)
    except SelectorError:
        return
    assert re2.search(SELECTOR_GRAMMAR, text)


async def test_kubectl_shows_the_columns_and_selects_by_field(requestor):
    await requestor.ask("r", "a")
    await requestor.ask("other", "b", by="somebody.else")
    await requestor.until_phase("r", "Ready")
    await requestor.report_failure("r")
    await requestor.until_phase("r", "RequestorFailed")

    for field in ("spec.nodeName=a", "spec.requestorID=firmware.example.com"):
        table = await requestor.cluster.kubectl(
            "get", "nodemaintenances", f"--field-selector={field}"
        )
        assert [line.split() for line in table.splitlines()] == [
            ["NAME", "NODE", "REQUESTOR", "READY", "PHASE", "FAILED"],
            ["r", "a", "firmware.example.com", "False", "RequestorFailed", "FailedMaintenance"],
        ]
