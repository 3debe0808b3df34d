{{- $name := include "rbln.fullname" . }}
{{- $metrics := .Values.operator.metrics }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}-metrics-reader
  labels: {{- include "rbln.labels" . | nindent 4 }}
rules:
  - nonResourceURLs: [/metrics]
    verbs: [get]
{{- if $metrics.enabled }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}-metrics-auth
  labels: {{- include "rbln.labels" . | nindent 4 }}
rules:
  - apiGroups: [authentication.k8s.io]
    resources: [tokenreviews]
    verbs: [create]
  - apiGroups: [authorization.k8s.io]
    resources: [subjectaccessreviews]
    verbs: [create]
---
{{ include "rbln.binding" (list . "ClusterRole" (printf "%s-metrics-auth" $name) (printf "%s-metrics-auth-rolebinding" $name)) }}
---
apiVersion: v1
kind: Service
metadata:
  name: rbln-operator-controller-manager-metrics-service
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "rbln.labels" . | nindent 4 }}
    control-plane: controller-manager
spec:
  type: ClusterIP
  selector: {{- include "rbln.podLabels" . | nindent 4 }}
  ports:
    - {name: https, port: {{ $metrics.port }}, targetPort: https, protocol: TCP}
{{- if and $metrics.serviceMonitor.enabled (.Capabilities.APIVersions.Has "monitoring.coreos.com/v1") }}
{{- $scraper := printf "%s-metrics-scraper" $name }}
{{- if not $metrics.serviceMonitor.tokenSecret }}
---
# The ServiceMonitor's token comes from a Secret, since OpenShift refuses one that names a file.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $scraper }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "rbln.labels" . | nindent 4 }}
---
apiVersion: v1
kind: Secret
type: kubernetes.io/service-account-token
metadata:
  name: {{ $scraper }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "rbln.labels" . | nindent 4 }}
  annotations:
    kubernetes.io/service-account.name: {{ $scraper }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $scraper }}
  labels: {{- include "rbln.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}-metrics-reader}
subjects:
  - {kind: ServiceAccount, name: {{ $scraper }}, namespace: {{ .Release.Namespace | quote }}}
{{- end }}
---
{{- $own := merge (dict "control-plane" "controller-manager") (include "rbln.labels" . | fromYaml) }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ $name }}-metrics
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- merge $own ($metrics.serviceMonitor.additionalLabels | default dict) | toYaml | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "rbln.podLabels" . | nindent 6 }}
  endpoints:
    - port: https
      scheme: https
      path: /metrics
      interval: {{ quote $metrics.serviceMonitor.interval }}
      scrapeTimeout: {{ quote $metrics.serviceMonitor.scrapeTimeout }}
      authorization:
        credentials:
          name: {{ $metrics.serviceMonitor.tokenSecret | default $scraper | quote }}
          key: token
      tlsConfig:
        insecureSkipVerify: true
      {{- with $metrics.serviceMonitor.relabelings }}
      relabelings: {{- toYaml . | nindent 8 }}
      {{- end }}
{{- end }}
{{- end }}
