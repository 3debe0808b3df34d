{{- /*
What the operator and the hooks need for Ascend. Its CRD is not in crds/, which Helm would install
in every cluster: the CRD hook applies it.
*/}}

{{- define "rbln.ascendCrdRules" }}
{{- if .Values.ascend.enabled }}
- apiGroups: [apiextensions.k8s.io]
  resources: [customresourcedefinitions]
  resourceNames: [npuclusterpolicies.npu.openfuyao.com]
  verbs: [get, create, patch]
{{- end }}
{{- end }}

{{- if .Values.ascend.enabled }}
{{- $name := printf "%s-ascend" (include "rbln.fullname" .) }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
  labels: {{- include "rbln.labels" . | nindent 4 }}
rules:
  - apiGroups: [npu.openfuyao.com]
    resources: [npuclusterpolicies]
    # Patched only to remove a request for a retry.
    verbs: [get, list, watch, patch]
  - apiGroups: [npu.openfuyao.com]
    resources: [npuclusterpolicies/status]
    verbs: [patch]
  - apiGroups: [npu.openfuyao.com]
    resources: [npuclusterpolicies/finalizers]
    verbs: [update]
  - apiGroups: [node.k8s.io]
    resources: [runtimeclasses]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [clusterroles, clusterrolebindings]
    resourceNames: [ascend-device-plugin]
    verbs: [get, create, patch, delete]
  # The rest is only granted on, to the device plugin.
  - apiGroups: [""]
    resources: [pods]
    verbs: [update, patch]
  - apiGroups: [""]
    resources: [nodes/status]
    verbs: [get, patch, update]
  - apiGroups: [""]
    resources: [nodes/proxy]
    verbs: [get]
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get, list, watch, create, update]
---
{{ include "rbln.binding" (list . "ClusterRole" $name) }}
{{- end }}
