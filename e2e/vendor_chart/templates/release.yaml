{{- define "selector" -}}
app.kubernetes.io/name: rbln-npu-operator
app.kubernetes.io/instance: {{ .Release.Name }}
{{- end }}
{{- define "labels" }}
  labels:
    {{- include "selector" . | nindent 4 }}
    helm.sh/chart: rbln-npu-operator-chart-0.6.0
    app.kubernetes.io/version: v0.6.0
    app.kubernetes.io/managed-by: Helm
{{- end }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: rbln-npu-operator
  {{- template "labels" . }}
{{- range $kind := list "Role" "ClusterRole" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  name: rbln-npu-operator
  {{- template "labels" $ }}
rules:
  - {apiGroups: [""], resources: [configmaps], verbs: [get, list, watch, create, update, delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  name: rbln-npu-operator
  {{- template "labels" $ }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: rbln-npu-operator}
subjects:
  - {kind: ServiceAccount, name: rbln-npu-operator, namespace: {{ $.Release.Namespace }}}
{{- end }}
---
apiVersion: v1
kind: Service
metadata:
  name: rbln-operator-controller-manager-metrics-service
  {{- template "labels" . }}
spec:
  selector:
    {{- include "selector" . | nindent 4 }}
    control-plane: controller-manager
  ports:
    - {name: https, port: 8443, targetPort: https}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: rbln-npu-operator-controller-manager
  {{- template "labels" . }}
spec:
  replicas: 1
  selector:
    matchLabels:
      {{- include "selector" . | nindent 6 }}
      control-plane: controller-manager
  template:
    metadata:
      labels:
        {{- include "selector" . | nindent 8 }}
        control-plane: controller-manager
    spec:
      serviceAccountName: rbln-npu-operator
      securityContext: {runAsNonRoot: true}
      containers:
        - name: manager
          image: {{ .Values.operator.image.registry }}/{{ .Values.operator.image.repository }}:v0.6.0
          command: [/usr/bin/npu-operator]
          args: [--leader-elect, "--health-probe-bind-address=:8081", "--metrics-bind-address=:8443"]
          env:
            - name: OPERATOR_NAMESPACE
              valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
          ports:
            - {name: health, containerPort: 8081}
            - {name: https, containerPort: 8443}
---
apiVersion: rebellions.ai/v1beta1
kind: RBLNClusterPolicy
metadata:
  name: rbln-cluster-policy
  {{- template "labels" . }}
spec:
  devicePlugin: {version: v0.5.0}
  metricsExporter: {version: v0.4.0}
  npuFeatureDiscovery: {version: v0.2.3}
  containerToolkit: {version: v0.2.6}
  sandboxDevicePlugin: {enabled: false}
  {{ eq .Values.validator.image.tag "v0.7.0" | ternary "deviceConfigManager" "vfioManager" }}: {enabled: false}
  validator: {version: {{ .Values.validator.image.tag | default "v0.6.0" }}}
  driver:
    upgradePolicy:
      autoUpgrade: {{ .Values.driver.upgradePolicy.autoUpgrade }}
      podDeletion: {{ toJson .Values.driver.upgradePolicy.npuPodDeletion }}
{{- if .Values.driver.enabled }}
---
apiVersion: rebellions.ai/v1alpha1
kind: RBLNDriver
metadata:
  name: rbln-driver
  {{- template "labels" . }}
spec:
  registry: {{ .Values.driver.image.registry }}
  image: {{ .Values.driver.image.repository }}
  version: {{ quote .Values.driver.image.tag }}
  imagePullSecrets: [drivercred]
  manager: {version: v0.3.0}
  smd: {registry: repo.rebellions.ai}
{{- end }}
