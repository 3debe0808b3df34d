{{/* Turns a map of values into a resource's fields, in place. What is empty is left out. */}}
{{- define "rbln.toFields" -}}
{{- $block := . }}
{{- if kindIs "map" .image }}
  {{- $image := .image }}
  {{- range $value, $field := dict "registry" "registry" "repository" "image" "tag" "version" "pullPolicy" "imagePullPolicy" }}
    {{- $_ := set $block $field (get $image $value) }}
  {{- end }}
{{- end }}
{{- with .imagePullSecrets }}
  {{- $_ := set $block "imagePullSecrets" (include "rbln.secretNames" . | fromJsonArray) }}
{{- end }}
{{- range $key, $value := $block }}
  {{- if kindIs "map" $value }}
    {{- if has $key (list "labels" "annotations" "nodeSelector" "affinity" "requests" "limits") }}
      {{- /* These hold the user's own keys, whose values may be empty. */}}
      {{- range $name, $item := $value }}
        {{- if kindIs "invalid" $item }}
          {{- $_ := unset $value $name }}
        {{- else if and (kindIs "float64" $item) (ne $item (floor $item)) }}
          {{- /* A pod takes `cpu: 0.5`, but a custom resource needs it as text. */}}
          {{- $_ := set $value $name (toString $item) }}
        {{- end }}
      {{- end }}
    {{- else }}
      {{- include "rbln.toFields" $value }}
    {{- end }}
  {{- end }}
  {{- if and (empty $value) (has (kindOf $value) (list "invalid" "string" "slice" "map")) }}
    {{- $_ := unset $block $key }}
  {{- end }}
{{- end }}
{{- end }}

{{/* Lays the second map over the first, in place. Unlike with mergeOverwrite, a null removes. */}}
{{- define "rbln.overlay" -}}
{{- $base := first . }}
{{- range $key, $value := last . }}
  {{- if and (kindIs "map" $value) (kindIs "map" (get $base $key)) }}
    {{- include "rbln.overlay" (list (get $base $key) $value) }}
  {{- else if and (kindIs "invalid" $value) (has $key (list "image" "manager" "smd" "registry" "repository" "tag")) }}
    {{- /* An image cannot do without these, so they stay inherited. */}}
  {{- else }}
    {{- $_ := set $base $key $value }}
  {{- end }}
{{- end }}
{{- end }}

{{- define "rbln.policySpec" -}}
{{- $values := include "rbln.values" . | fromJson }}
{{- $spec := dict }}
{{- range $key := (.Files.Get "rules.yaml" | fromYaml).policy }}
  {{- with get $values $key }}{{ $_ := set $spec $key . }}{{ end }}
{{- end }}
{{- $upgrades := omit $values.driver.upgradePolicy "reboot" }}
{{- $_ := set $upgrades "podDeletion" $upgrades.npuPodDeletion }}
{{- if eq (toString $upgrades.maxParallelUpgrades) "unlimited" }}
  {{- $_ := set $upgrades "maxParallelUpgrades" 0 }}
{{- end }}
{{- $_ := set $spec "driver" (dict "upgradePolicy" (omit $upgrades "npuPodDeletion")) }}
{{- include "rbln.toFields" $spec }}
{{- toYaml $spec }}
{{- end }}

{{/* The RBLNDrivers' specs by name, as JSON. */}}
{{- define "rbln.driverSpecs" -}}
{{- $specs := dict }}
{{- $values := include "rbln.values" . | fromJson }}
{{- $driver := $values.driver }}
{{- if $driver.enabled }}
  {{- $shared := omit $driver "enabled" "deployDefault" "instances" "upgradePolicy" }}
  {{- if $driver.deployDefault }}{{ $_ := set $specs "rbln-driver" (deepCopy $shared) }}{{ end }}
  {{- range $key, $instance := $driver.instances }}
    {{- $spec := omit (deepCopy $shared) "nodeSelector" }}
    {{- include "rbln.overlay" (list $spec (deepCopy $instance)) }}
    {{- $_ := set $specs (printf "rbln-driver-%s" $key) $spec }}
  {{- end }}
{{- end }}
{{- range $specs }}
  {{- if hasKey $values "sharedSecrets" }}
    {{- $_ := set . "imagePullSecrets" (include "rbln.joinedSecrets" (list $values.sharedSecrets .imagePullSecrets) | fromJsonArray) }}
  {{- end }}
  {{- include "rbln.toFields" . }}
{{- end }}
{{- if not (hasKey $specs "rbln-driver") }}
  {{- with include "rbln.keptFallback" . }}{{ $_ := set $specs "rbln-driver" (fromJson .) }}{{ end }}
{{- end }}
{{- toJson $specs }}
{{- end }}

{{/*
The spec of the release's `rbln-driver` as JSON, while that has nodes and only a default would
remove it. Its deletion would take every driver pod at once. Kept, it lets the rollout move them.
*/}}
{{- define "rbln.keptFallback" -}}
{{- $isServed := .Capabilities.APIVersions.Has "rebellions.ai/v1alpha1/RBLNDriver" }}
{{- if and $isServed .Values.driver.enabled (kindIs "invalid" .Values.driver.deployDefault) }}
  {{- $found := lookup "rebellions.ai/v1alpha1" "RBLNDriver" "" "rbln-driver" }}
  {{- $isOurs := eq (dig "metadata" "annotations" "meta.helm.sh/release-name" "" $found) .Release.Name }}
  {{- if and $isOurs (dig "status" "desiredNodes" 0 $found) }}{{ toJson $found.spec }}{{ end }}
{{- end }}
{{- end }}
