{{- define "rbln.crdUpgradeRules" -}}
- apiGroups: [apiextensions.k8s.io]
  resources: [customresourcedefinitions]
  resourceNames:
    - rblnclusterpolicies.rebellions.ai
    - rblndrivers.rebellions.ai
  verbs: [get, create, patch]
{{- include "rbln.maintenanceCrdRules" . }}
{{- include "rbln.ascendCrdRules" . }}
{{- end }}

{{- if .Values.crds.upgrade.enabled }}
{{ include "rbln.hook" (dict
  "root" . "name" "crd-upgrade" "events" "pre-install,pre-upgrade" "weight" 0 "retries" 3
  "args" (list "crds" "--apply") "rules" (include "rbln.crdUpgradeRules" .)) }}
{{- end }}
