{{- /* Alauda Container Platform offers a resource on its quota pages only if a ConfigMap describes it. */}}
{{- $quota := .Values.ascend.acpQuota }}
{{- if $quota.enabled }}
{{- $families := list
  (dict "keys" $quota.keys "prefix" "huawei" "group" "huawei-npu" "title" "Huawei NPU"
    "labelKey" $quota.nodeLabelKey "labelValue" $quota.nodeLabelValue)
  (dict "keys" $quota.hamiKeys "prefix" "hami" "group" "hami-ascend-vnpu" "title" "HAMi Ascend vNPU"
    "labelKey" "ascend" "labelValue" "on") }}
{{- range $family := $families }}
{{- $keys := get $family "keys" }}
{{- range $key := $keys }}
{{- $short := trimPrefix "huawei.com/" $key }}
{{- $card := regexReplaceAll "^(huawei.com/Ascend.*)-(memory|core)$" $key "${1}" }}
{{- $slice := trimPrefix $card $key }}
{{- $title := regexReplaceAll "^Ascend" $short "Ascend " }}
{{- $related := list }}
{{- range list $card (print $card "-memory") (print $card "-core") }}
{{- if and (ne . $key) (has . $keys) }}{{ $related = append $related . }}{{ end }}
{{- end }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: cf-crl-{{ $family.prefix }}-{{ lower $short }}
  namespace: kube-public
  labels:
    {{- include "rbln.labels" $ | nindent 4 }}
    features.cpaas.io/type: CustomResourceLimitation
    features.cpaas.io/group: {{ $family.group }}
    features.cpaas.io/enabled: "true"
data:
  key: {{ quote $key }}
  group: {{ $family.group }}
  groupI18n: {{ dict "zh" $family.title "en" $family.title | toJson | quote }}
  labelEn: {{ quote $title }}
  labelZh: {{ quote $title }}
  descriptionEn: {{ printf "The amount of %s" $key | quote }}
  descriptionZh: {{ printf "%s 的数量" $key | quote }}
  dataType: integer
  defaultValue: {{ get (dict "" "1" "-memory" "3072" "-core" "100") $slice | quote }}
  resourceUnit: {{ get (dict "" "count" "-memory" "Mi" "-core" "%") $slice | quote }}
  limits: optional
  requests: disabled
  runtimeClassName: ""
  {{- with $related }}
  relatedResources: {{ join "," . | quote }}
  {{- end }}
  {{- if $slice }}
  ignoreNodeCheck: "true"
  {{- end }}
{{- end }}
{{- if $keys }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: cf-crl-{{ $family.group }}-config
  namespace: kube-public
  labels:
    {{- include "rbln.labels" $ | nindent 4 }}
    device-plugin.cpaas.io/config: "true"
data:
  deviceName: {{ $family.title }}
  nodeLabelKey: {{ quote $family.labelKey }}
  nodeLabelValue: {{ $family.labelValue | default "" | quote }}
{{- end }}
{{- end }}
{{- end }}
