{{- if and .Values.operator.podDisruptionBudget.enabled (gt (int .Values.operator.replicas) 1) }}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "rbln.fullname" . }}-controller-manager
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "rbln.labels" . | nindent 4 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- include "rbln.podLabels" . | nindent 6 }}
{{- end }}
