{{- /* The operator may neither escalate nor bind, so it holds whatever it grants to an operand. */}}
{{- $name := include "rbln.fullname" . }}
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
  # `update` is only granted on, to the driver manager.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, watch, patch, update]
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
  # To notice when an optional kind is installed.
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    verbs: [list, watch]
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [clusterroles, clusterrolebindings]
    verbs: [list, watch]
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [clusterroles, clusterrolebindings]
    resourceNames:
      - rbln-driver
      - rbln-dra-kubelet-plugin-role
      - rbln-dra-kubelet-plugin-rolebinding
      - rbln-operator-validator
      - rbln-vfio-manager
    verbs: [get, create, patch, delete]
  - apiGroups: [nfd.k8s-sigs.io, nfd.openshift.io]
    resources: [nodefeaturerules]
    resourceNames: [rbln-npu-family]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [resource.k8s.io]
    resources: [deviceclasses]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims]
    verbs: [get]
  - apiGroups: [config.openshift.io]
    resources: [clusterversions]
    resourceNames: [version]
    verbs: [get]
  # The rest is only granted on: to the driver manager, and to the DRA plugin.
  - apiGroups: [apps]
    resources: [daemonsets]
    verbs: [get]
  - apiGroups: [resource.k8s.io]
    resources: [resourceclasses]
    verbs: [get, list, watch]
  - apiGroups: [resource.k8s.io]
    resources: [resourceslices]
    verbs: [get, list, watch, create, update, patch, delete]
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
  - apiGroups: [apps]
    resources: [daemonsets]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [""]
    resources: [configmaps, services, serviceaccounts]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [roles, rolebindings]
    verbs: [get, list, watch, create, patch, delete]
  # The ledger of nodes that are out of service.
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [rbln-operator-slots]
    verbs: [update]
  # `delete` replaces driver pods. The rest is only granted on, to the validator.
  - apiGroups: [""]
    resources: [pods]
    verbs: [create, update, patch, delete]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [91ec02eb.rebellions.ai]
    verbs: [get, list, watch, update]
  # Only granted on, to the operands on OpenShift.
  - apiGroups: [security.openshift.io]
    resources: [securitycontextconstraints]
    resourceNames: [privileged]
    verbs: [use]
---
{{ include "rbln.binding" (list . "Role" $name) }}
{{- if .Values.operator.driverImageCheck }}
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
