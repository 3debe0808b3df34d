import json
import re

import pytest
import yaml

from tests.deploy.chart import Chart
from tests.telemetry.tools import CHART, MANUAL, promtool

RULES = CHART / "monitoring/alerts.yaml"
ALERTS = {rule["alert"]: rule for rule in yaml.safe_load(RULES.read_text())["groups"][0]["rules"]}

NODES = 'rbln_operator_rollout_nodes{state="%s"}'
WAITING = 'rbln_operator_rollout_waiting_nodes{reason="%s"}'
STEPS = 'rbln_operator_rollout_step_seconds_count{step="cordon-required"}'
POLICY = "rbln_operator_clusterpolicy_reconcile_status"
POLICIES = 'rbln_operator_cache_objects{view="RBLNClusterPolicy"}'
DRIVER = 'rbln_operator_driver_reconcile_status{name="d"}'
SILENCE = 'rbln_operator_watch_silence_seconds{view="Node"}'
ZERO, ONE, RISING = "0x120", "1x120", "0+1x120"

# One sample a minute, and the minutes at which exactly these alerts fire.
STORIES = {
    "a failed node is told at once, until it is retried": (
        {NODES % "upgrade-failed": "0x9 2x9 0x9", NODES % "upgrade-done": ONE},
        {9: [], 12: ["RBLNUpgradeFailed"], 21: []},
    ),
    "a skipped node is told after five minutes": (
        {NODES % "upgrade-skipped": ONE, NODES % "upgrade-failed": ZERO},
        {4: [], 6: ["RBLNUpgradeSkipped"]},
    ),
    "a ring is told for as long as it awaits its approval, and does not stall": (
        {
            'rbln_operator_rollout_ring_state{ring="r",state="AwaitingApproval"}': "0x9 1x90 0x9",
            'rbln_operator_rollout_ring_state{ring="r",state="Waiting"}': ONE,
            WAITING % "ring-approval": ONE,
        },
        {9: [], 12: ["RBLNRingAwaitsApproval"], 90: ["RBLNRingAwaitsApproval"], 105: []},
    ),
    "a rollback is told at once": (
        {'rbln_operator_driver_rolled_back{driver="d",version="2"}': "0x9 1x9 0x9"},
        {9: [], 12: ["RBLNDriverRolledBack"], 21: []},
    ),
    "a rollout stalls an hour after its last step": (
        {WAITING % "eviction": ONE, STEPS: "0+1x20 20x100"},
        {75: [], 82: ["RBLNUpgradeStalled"]},
    ),
    "a rollout that never starts stalls": (
        {WAITING % "slot": ONE, STEPS: ZERO},
        {49: [], 51: ["RBLNUpgradeStalled"]},
    ),
    "a long rollout that advances is quiet": (
        {WAITING % "slot": ONE, STEPS: RISING, POLICY: ONE, POLICIES: ONE, DRIVER: ONE},
        {120: []},
    ),
    "a node that was told to wait is quiet": (
        {WAITING % "skip-label": ONE, WAITING % "slot": ZERO, STEPS: ZERO},
        {120: []},
    ),
    "not ready is told after half an hour, while the policy exists": (
        {POLICY: ONE, POLICIES: "1x40 0x40", DRIVER: "2x40 0x40", STEPS: ZERO},
        {29: [], 31: ["RBLNPolicyNotReady", "RBLNDriverNotReady"], 45: []},
    ),
    "a watch may be quiet for ten minutes, but not for fifteen": (
        {SILENCE: "0+60x10 0+60x30"},
        {10: [], 25: [], 29: ["RBLNWatchSilent"]},
    ),
}


@pytest.mark.parametrize("story", STORIES)
def test_alerts_fire_when_they_should_and_only_then(story, tmp_path):
    inputs, expected = STORIES[story]
    checks = [
        {
            "expr": 'count by (alertname) (ALERTS{alertstate="firing"})',
            "eval_time": f"{minute}m",
            "exp_samples": [{"labels": f'{{alertname="{name}"}}', "value": 1} for name in names],
        }
        for minute, names in expected.items()
    ]
    case = {
        "interval": "1m",
        "input_series": [{"series": name, "values": values} for name, values in inputs.items()],
        "promql_expr_test": checks,
    }
    file = tmp_path / "test.yaml"
    file.write_text(json.dumps({"rule_files": [str(RULES)], "tests": [case]}))
    promtool("test", "rules", file)


def test_every_alert_is_tested_and_points_to_its_section_of_the_manual():
    promtool("check", "rules", RULES)
    fired = {name for _, times in STORIES.values() for names in times.values() for name in names}
    assert fired == set(ALERTS) == set(re.findall(r"^### (RBLN\w+)$", MANUAL.read_text(), re.M))
    for name, rule in ALERTS.items():
        assert rule["annotations"]["runbook"] == f"docs/observability.md#{name.lower()}"


def render(control_plane, *settings):
    flags = [f"--set=operator.{each}" for each in settings]
    objects = Chart(control_plane).render("", "--api-versions=monitoring.coreos.com/v1", *flags)
    return {kind: each for (kind, _), each in objects.items()}


def test_the_chart_carries_the_rules_dashboard_certificate_and_tracing_on_request(control_plane):
    plain = render(control_plane)
    assert not re.search("PrometheusRule|grafana|OTEL_|metrics-cert", json.dumps(plain))

    objects = render(
        control_plane,
        "metrics.prometheusRule.enabled=true",
        "metrics.prometheusRule.additionalLabels.release=ours",
        "metrics.dashboard.enabled=true",
        "metrics.certificateSecret=pair",
        "tracing.endpoint=http://127.0.0.1:4318",
    )
    rule, dashboard = objects["PrometheusRule"], objects["ConfigMap"]
    assert rule["spec"] == yaml.safe_load(RULES.read_text())
    assert rule["metadata"]["labels"]["release"] == "ours"
    assert dashboard["metadata"]["labels"]["grafana_dashboard"] == "1"
    assert list(dashboard["data"].values()) == [(CHART / "monitoring/dashboard.json").read_text()]

    pod = objects["Deployment"]["spec"]["template"]["spec"]
    [container] = pod["containers"]
    [volume] = (v["name"] for v in pod["volumes"] if v.get("secret") == {"secretName": "pair"})
    [folder] = (m["mountPath"] for m in container["volumeMounts"] if m["name"] == volume)
    assert f"--metrics-cert-path={folder}" in container["args"]
    env = {each["name"]: each.get("value") for each in container["env"]}
    assert env["OTEL_EXPORTER_OTLP_ENDPOINT"] == "http://127.0.0.1:4318"
    assert env["OTEL_TRACES_SAMPLER_ARG"] == "1"
