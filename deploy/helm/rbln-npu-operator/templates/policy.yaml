{{- if .Values.rbln.enabled }}
apiVersion: rebellions.ai/v1beta1
kind: RBLNClusterPolicy
metadata:
  name: rbln-cluster-policy
  labels: {{- include "rbln.labels" . | nindent 4 }}
spec: {{- include "rbln.policySpec" . | nindent 2 }}
{{- end }}
