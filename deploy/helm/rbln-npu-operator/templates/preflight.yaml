{{- define "rbln.preflightRules" -}}
- apiGroups: [""]
  resources: [nodes]
  verbs: [list]
- apiGroups: [apps]
  resources: [daemonsets, deployments]
  verbs: [list]
- apiGroups: [rebellions.ai]
  resources: [rblnclusterpolicies, rblndrivers]
  verbs: [list]
{{- include "rbln.maintenancePreflightRules" . }}
{{- end }}

{{- $hook := dict "root" . "weight" -2 "rules" (include "rbln.preflightRules" .) }}

{{- /* Its weight puts it before the CRD hook, so that a refusal has changed nothing. */}}
{{- if .Values.preflight.install }}
{{- $flag := include "rbln.controllersFlag" . }}
{{- $env := dict "RELEASE_NAME" .Release.Name "RELEASE_POLICY" "{}" "RELEASE_DRIVERS" "{}" }}
{{- if .Values.rbln.enabled }}
  {{- $_ := set $env "RELEASE_POLICY" (include "rbln.policySpec" . | fromYaml | toJson) }}
  {{- $_ := set $env "RELEASE_DRIVERS" (include "rbln.driverSpecs" .) }}
{{- else }}
  {{- /* Helm would delete the resources of the release that this one replaces. */}}
  {{- $flag = replace "=" "=rbln," $flag }}
{{- end }}
{{ include "rbln.hook" (merge (dict
  "name" "preflight-install" "events" "pre-install,pre-upgrade" "args" (list "preflight" "install")
  "controllersFlag" $flag "env" $env) $hook) }}
{{- end }}

{{- if .Values.preflight.uninstall }}
{{ include "rbln.hook" (merge (dict
  "name" "preflight-uninstall" "events" "pre-delete" "args" (list "preflight" "uninstall")
  "env" (dict "RELEASE_NAME" .Release.Name "RELEASE_NAMESPACE" .Release.Namespace)) $hook) }}
{{- end }}
