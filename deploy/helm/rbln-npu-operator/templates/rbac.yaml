{{- /* The operator may neither escalate nor bind, so it holds whatever it grants to an operand. */}}
{{- $name := include "rbln.fullname" . }}
{{- $runsOperands := or .Values.rbln.enabled .Values.ascend.enabled }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "rbln.labels" . | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
  labels: {{- include "rbln.labels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, watch, patch]
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [pods/eviction]
    verbs: [create]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [list, watch]
  # Events about cluster-scoped objects go to the namespace `default`.
  - apiGroups: [""]
    resources: [events]
    verbs: [create, patch]
{{- if $runsOperands }}
  # To notice when an optional kind is installed.
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    verbs: [list, watch]
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [clusterroles, clusterrolebindings]
    verbs: [list, watch]
  - apiGroups: [resource.k8s.io]
    resources: [deviceclasses]
    verbs: [list]
  - apiGroups: [resource.k8s.io]
    resources: [resourceslices]
    verbs: [list, watch]
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims]
    verbs: [get]
{{- end }}
{{- if .Values.rbln.enabled }}
  - apiGroups: [rebellions.ai]
    resources: [rblnclusterpolicies, rblndrivers]
    verbs: [get, list, watch]
  # To remove the annotation that asks for a retry after a rollback.
  - apiGroups: [rebellions.ai]
    resources: [rblndrivers]
    verbs: [patch]
  - apiGroups: [rebellions.ai]
    resources: [rblnclusterpolicies/status, rblndrivers/status]
    verbs: [patch]
  # For owner references that block deletion.
  - apiGroups: [rebellions.ai]
    resources: [rblnclusterpolicies/finalizers, rblndrivers/finalizers]
    verbs: [update]
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [clusterroles, clusterrolebindings]
    resourceNames:
      - rbln-container-toolkit-node-viewer
      - rbln-device-config-manager
      - rbln-device-plugin-node-viewer
      - rbln-driver
      - rbln-dra-kubelet-plugin-node-viewer
      - rbln-dra-kubelet-plugin-role
      - rbln-dra-kubelet-plugin-rolebinding
      - rbln-metrics-exporter-node-viewer
      - rbln-npu-feature-discovery-node-viewer
      - rbln-operator-validator
      - rbln-sandbox-device-plugin-node-viewer
      - rbln-smd-driver-reader
      - rbln-vfio-manager
    verbs: [get, create, patch, delete]
  - apiGroups: [nfd.k8s-sigs.io, nfd.openshift.io]
    resources: [nodefeaturerules]
    resourceNames: [rbln-npu-family]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [resource.k8s.io]
    resources: [deviceclasses]
    verbs: [get, watch, create, patch, delete]
  - apiGroups: [config.openshift.io]
    resources: [clusterversions]
    resourceNames: [version]
    verbs: [get]
  # The rest is only granted on: to the driver manager, and to the DRA plugin.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [update]
  - apiGroups: [apps]
    resources: [daemonsets]
    verbs: [get]
  - apiGroups: [resource.k8s.io]
    resources: [resourceclasses]
    verbs: [get, list, watch]
  - apiGroups: [resource.k8s.io]
    resources: [resourceslices]
    verbs: [get, create, update, patch, delete]
{{- if (include "rbln.values" . | fromJson).deviceConfigManager }}
  # And to the device config manager.
  - apiGroups: [""]
    resources: [nodes/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [pods]
    verbs: [delete]
  - apiGroups: [apps]
    resources: [daemonsets]
    verbs: [list, watch]
{{- end }}
{{- end }}
---
{{ include "rbln.binding" (list . "ClusterRole" $name) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "rbln.labels" . | nindent 4 }}
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [91ec02eb.rebellions.ai]
    verbs: [get, list, watch, update]
  # The ledger of nodes that are out of service.
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [create]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [rbln-operator-slots]
    verbs: [get, list, watch, update]
{{- if .Values.maintenance.enabled }}
  - apiGroups: [maintenance.nvidia.com]
    resources: [maintenanceoperatorconfigs/status]
    verbs: [patch]
{{- end }}
{{- if $runsOperands }}
  - apiGroups: [apps]
    resources: [daemonsets]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [""]
    resources: [serviceaccounts]
    verbs: [get, list, watch, create, patch, delete]
  # To replace driver pods, to try them in a dry run, and for those that pull, test or reboot.
  - apiGroups: [""]
    resources: [pods]
    verbs: [create, delete]
  # For upgradePolicy.acceptance.
  - apiGroups: [""]
    resources: [podtemplates]
    verbs: [get]
  # The verdicts on each driver's versions, and its history.
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [list, watch, update]
{{- end }}
{{- if .Values.rbln.enabled }}
  - apiGroups: [""]
    resources: [configmaps, services]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [roles, rolebindings]
    verbs: [get, list, watch, create, patch, delete]
  # The rest is only granted on: to the validator, and to the operands on OpenShift.
  - apiGroups: [""]
    resources: [pods]
    verbs: [update, patch]
  - apiGroups: [security.openshift.io]
    resources: [securitycontextconstraints]
    resourceNames: [privileged]
    verbs: [use]
{{- end }}
---
{{ include "rbln.binding" (list . "Role" $name) }}
{{- if and .Values.rbln.enabled .Values.operator.driverImageCheck }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}-secret-reader
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "rbln.labels" . | nindent 4 }}
rules:
  # Pull secrets, which any RBLNDriver may name.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get]
---
{{ include "rbln.binding" (list . "Role" (printf "%s-secret-reader" $name)) }}
{{- end }}
