# A Prometheus rule file. Each `runbook` is a section of the operator's manual.
groups:
  - name: rbln-operator
    rules:
      - alert: RBLNUpgradeFailed
        expr: max by (namespace, controller) (rbln_operator_rollout_nodes{state="upgrade-failed"}) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The driver upgrade failed on {{ $value }} node(s), which stay out of service.
          runbook: docs/observability.md#rblnupgradefailed

      - alert: RBLNUpgradeStalled
        expr: |
          max by (namespace, controller) (rbln_operator_rollout_waiting_nodes{
            reason=~"slot|policy|node|other-holder|daemon-set|jobs|eviction|driver|validator|requestor|halt|image|server|replacement|devices|acceptance"
          }) > 0
          unless sum by (namespace, controller) (increase(rbln_operator_rollout_step_seconds_count[10m])) > 0
        for: 50m
        labels: {severity: warning}
        annotations:
          summary: Nodes wait for their driver upgrade, and none has finished a step for 50 minutes.
          runbook: docs/observability.md#rblnupgradestalled

      - alert: RBLNUpgradeSkipped
        expr: max by (namespace, controller) (rbln_operator_rollout_nodes{state="upgrade-skipped"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The driver upgrade skipped {{ $value }} node(s), which keep their old driver.
          runbook: docs/observability.md#rblnupgradeskipped

      - alert: RBLNRingAwaitsApproval
        expr: max by (namespace, controller, ring) (rbln_operator_rollout_ring_state{state="AwaitingApproval"}) > 0
        for: 1m
        labels: {severity: info}
        annotations:
          summary: Ring {{ $labels.ring }} waits for the approval of a new driver.
          runbook: docs/observability.md#rblnringawaitsapproval

      - alert: RBLNDriverRolledBack
        expr: max by (namespace, driver, version) (rbln_operator_driver_rolled_back) > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: Version {{ $labels.version }} of driver {{ $labels.driver }} failed, and is rolled back.
          runbook: docs/observability.md#rblndriverrolledback

      - alert: RBLNPolicyNotReady
        # The gauge keeps its last value once the policy is deleted.
        expr: |
          max by (namespace) (rbln_operator_clusterpolicy_reconcile_status) > 0
          and on (namespace) rbln_operator_cache_objects{view="RBLNClusterPolicy"} > 0
          unless sum by (namespace) (increase(rbln_operator_rollout_step_seconds_count[10m])) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: The RBLNClusterPolicy has not been ready for 30 minutes.
          runbook: docs/observability.md#rblnpolicynotready

      - alert: RBLNDriverNotReady
        expr: |
          max by (namespace, name) (rbln_operator_driver_reconcile_status) > 0
          unless on (namespace) sum by (namespace) (increase(rbln_operator_rollout_step_seconds_count[10m])) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: RBLNDriver {{ $labels.name }} has not been ready for 30 minutes.
          runbook: docs/observability.md#rblndrivernotready

      - alert: RBLNWatchSilent
        # A healthy watch is renewed within ten minutes, however quiet it is.
        expr: max by (namespace, instance) (rbln_operator_watch_silence_seconds) > 900
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: A watch of {{ $labels.instance }} has heard nothing from the API server for 15 minutes.
          runbook: docs/observability.md#rblnwatchsilent
