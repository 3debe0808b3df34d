# An acceptance test: the loaded driver must be the wanted one. Add your own burn-in after that.
# Name it in the policy with `upgradePolicy.acceptance.podTemplate: npu-burn-in`.
apiVersion: v1
kind: PodTemplate
metadata:
  name: npu-burn-in
  namespace: rbln-system # the operator's
template:
  spec:
    automountServiceAccountToken: false
    containers:
      - name: test
        image: busybox:1.37
        command:
          - sh
          - -ec
          - |
            loaded=$(cat /sys/module/rebellions/version)
            if [ "$loaded" != "$WANTED_DRIVER_VERSION" ]; then
              echo "driver $loaded is loaded, and not $WANTED_DRIVER_VERSION"
              exit 1
            fi
        # The last lines of its log become the reason on a failed node.
        terminationMessagePolicy: FallbackToLogsOnError
        resources:
          limits:
            rebellions.ai/npu: 1
