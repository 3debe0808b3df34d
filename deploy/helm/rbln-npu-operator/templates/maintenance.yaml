{{- /*
What the operator and the hooks need for NodeMaintenance. Its CRDs are not in crds/, which Helm
would install even where they are NVIDIA's: the CRD hook applies them.
*/}}

{{- define "rbln.maintenanceCrdRules" }}
{{- if .Values.maintenance.enabled }}
- apiGroups: [apiextensions.k8s.io]
  resources: [customresourcedefinitions]
  resourceNames:
    - maintenanceoperatorconfigs.maintenance.nvidia.com
    - nodemaintenances.maintenance.nvidia.com
  verbs: [get, create, patch]
{{- end }}
{{- end }}

{{- define "rbln.maintenancePreflightRules" }}
{{- if .Values.maintenance.enabled }}
- apiGroups: [""]
  resources: [pods]
  verbs: [list]
- apiGroups: [maintenance.nvidia.com]
  resources: [nodemaintenances]
  verbs: [list]
- apiGroups: [machineconfiguration.openshift.io]
  resources: [machineconfigpools]
  verbs: [list]
{{- end }}
{{- end }}

{{- if .Values.maintenance.enabled }}
{{- $name := printf "%s-maintenance" (include "rbln.fullname" .) }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
  labels: {{- include "rbln.labels" . | nindent 4 }}
rules:
  - apiGroups: [maintenance.nvidia.com]
    resources: [nodemaintenances]
    verbs: [get, list, watch, patch, delete]
  - apiGroups: [maintenance.nvidia.com]
    resources: [nodemaintenances/status]
    verbs: [patch]
  - apiGroups: [maintenance.nvidia.com]
    resources: [maintenanceoperatorconfigs]
    verbs: [list, watch]
  # The rest is for OpenShift.
  - apiGroups: [machineconfiguration.openshift.io]
    resources: [machineconfigpools]
    verbs: [list, watch, patch]
  - apiGroups: [machineconfiguration.openshift.io]
    resources: [machineconfigs]
    verbs: [get]
  - apiGroups: [config.openshift.io]
    resources: [infrastructures]
    resourceNames: [cluster]
    verbs: [get]
---
{{ include "rbln.binding" (list . "ClusterRole" $name) }}
{{- else if not (or .Values.rbln.enabled .Values.ascend.enabled) }}
  {{- fail "rbln.enabled is off, so nothing would run; set it, maintenance.enabled or ascend.enabled" }}
{{- end }}
