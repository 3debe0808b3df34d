{{- $name := include "rbln.fullname" . }}
{{- $metrics := .Values.operator.metrics }}
{{- $own := include "rbln.labels" . | fromYaml }}
{{- if and $metrics.enabled $metrics.dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}-dashboard
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- merge (dict) $own ($metrics.dashboard.additionalLabels | default dict) (dict "grafana_dashboard" "1") | toYaml | nindent 4 }}
data:
  rbln-driver-rollout.json: {{ .Files.Get "monitoring/dashboard.json" | quote }}
{{- end }}
{{- if and $metrics.enabled $metrics.prometheusRule.enabled (.Capabilities.APIVersions.Has "monitoring.coreos.com/v1") }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ $name }}-alerts
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- merge (dict) $own ($metrics.prometheusRule.additionalLabels | default dict) | toYaml | nindent 4 }}
spec: {{- .Files.Get "monitoring/alerts.yaml" | fromYaml | toYaml | nindent 2 }}
{{- end }}
