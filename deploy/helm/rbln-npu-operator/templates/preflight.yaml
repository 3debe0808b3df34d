{{- define "rbln.preflightRules" -}}
- apiGroups: [""]
  resources: [nodes]
  verbs: [list]
- apiGroups: [apps]
  resources: [daemonsets]
  verbs: [list]
- apiGroups: [rebellions.ai]
  resources: [rblnclusterpolicies, rblndrivers]
  verbs: [list]
{{- include "rbln.maintenancePreflightRules" . }}
{{- end }}

{{- $hook := dict "root" . "weight" -2 "rules" (include "rbln.preflightRules" .) }}

{{- /* Its weight puts it before the CRD hook, so that a refusal has changed nothing. */}}
{{- if .Values.preflight.install }}
{{ include "rbln.hook" (merge (dict
  "name" "preflight-install" "events" "pre-install,pre-upgrade" "args" (list "preflight" "install")
  "env" (dict "RELEASE_NAME" .Release.Name "RELEASE_DRIVERS" (include "rbln.driverSpecs" .))) $hook) }}
{{- end }}

{{- if .Values.preflight.uninstall }}
{{ include "rbln.hook" (merge (dict
  "name" "preflight-uninstall" "events" "pre-delete" "args" (list "preflight" "uninstall")) $hook) }}
{{- end }}
