{{- if .Values.rbln.enabled }}
{{- range $name, $spec := include "rbln.driverSpecs" . | fromJson }}
---
apiVersion: rebellions.ai/v1alpha1
kind: RBLNDriver
metadata:
  name: {{ $name }}
  labels: {{- include "rbln.labels" $ | nindent 4 }}
spec: {{- toYaml $spec | nindent 2 }}
{{- end }}
{{- end }}
