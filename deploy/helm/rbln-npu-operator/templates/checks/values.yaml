{{- /*
Refuses values, with the fix, which a JSON schema cannot say. It renders nothing. Helm renders the
deepest templates first, so the others can rely on what is checked here.
*/}}

{{- $rules := .Files.Get "rules.yaml" | fromYaml }}
{{- $all := dict }}
{{- include "rbln.paths" (list $all "" .Values) }}

{{- range $path := $rules.required }}
  {{- if not (hasKey $all $path) }}
    {{- fail (printf "%s has no value; give it one, or remove the empty key to get the default. In place of --reuse-values, use --reset-then-reuse-values" $path) }}
  {{- end }}
{{- end }}
{{- range $path, $fix := $rules.refused }}
  {{- if get $all $path }}{{ fail (printf "%s: %s" $path $fix) }}{{ end }}
{{- end }}
{{- range $path, $value := $all }}
  {{- if and (hasSuffix ".image.tag" $path) (has (kindOf $value) (list "float64" "int64")) }}
    {{- fail (printf "%s is a number, and YAML reads 3.10 as 3.1; put the version in quotes, or use --set-string" $path) }}
  {{- end }}
{{- end }}

{{- $repository := .Values.operator.image.repository | default "" }}
{{- if not $repository }}
  {{- fail "operator.image.repository is required, as no image is published; build and push one as docs/install.md shows, and set operator.image" }}
{{- end }}
{{- if regexMatch "(^|/)rebellions/rbln-npu-operator$" $repository }}
  {{- fail "operator.image.repository is the vendor's image, which this chart cannot run; build and push this operator's as docs/install.md shows, and set operator.image" }}
{{- end }}
{{- if or (regexMatch "[:@]" $repository) (regexMatch "^[^/]*\\.[^/]*/" $repository | and (has .Values.operator.image.registry (list "docker.io" "" nil))) }}
  {{- fail "operator.image.repository holds a host or a tag; move those to operator.image.registry and operator.image.tag" }}
{{- end }}
{{- if .Values.nfd.enabled }}
  {{- fail "nfd.enabled: this chart does not bundle Node Feature Discovery; install it as a release of its own, as docs/install.md shows, and set nfd.enabled=false" }}
{{- end }}
{{- if eq (toString .Values.driver.upgradePolicy.maxParallelUpgrades) "0" }}
  {{- fail "driver.upgradePolicy.maxParallelUpgrades is 0, which the vendor documents as no limit but its chart turns into 1; give a number from 1, or `unlimited`" }}
{{- end }}

{{- $release := include "rbln.release" . | fromJson }}
{{- $values := include "rbln.values" . | fromJson }}
{{- $ofValidator := include "rbln.releaseOfValidator" . }}
{{- if and $ofValidator (ne $ofValidator $release.name) }}
  {{- fail (printf "validator.image.tag is %s, which cannot run the checks of release %s, and that is the release of these values; remove the tag, or set vendorRelease to %s" .Values.validator.image.tag $release.name $ofValidator) }}
{{- end }}

{{- /* The API server has these rules too, but would refuse only in mid-upgrade. */}}
{{- $dra := .Values.draKubeletPlugin.enabled }}
{{- if eq .Values.workloadType "vm-passthrough" }}
  {{- if not (get $values $release.binder).enabled }}
    {{- fail (printf "workloadType vm-passthrough needs %s.enabled in release %s, to bind the NPUs to vfio-pci" $release.binder $release.name) }}
  {{- end }}
  {{- if not (or $dra .Values.sandboxDevicePlugin.enabled) }}
    {{- fail "workloadType vm-passthrough needs sandboxDevicePlugin.enabled or draKubeletPlugin.enabled, to advertise the NPUs" }}
  {{- end }}
{{- end }}
{{- range $plugin := list "devicePlugin" "sandboxDevicePlugin" }}
  {{- if and $dra (get $.Values $plugin).enabled }}
    {{- fail (printf "draKubeletPlugin and %s would advertise the same NPUs; disable one" $plugin) }}
  {{- end }}
{{- end }}

{{- range $path, $value := $all }}
  {{- if and (hasSuffix ".updateStrategy.type" $path) (eq (toString $value) "OnDelete") }}
    {{- $rolling := print (trimSuffix "type" $path) "rollingUpdate" }}
    {{- if get $all $rolling }}{{ fail (printf "%s has no meaning with the type OnDelete; remove it" $rolling) }}{{ end }}
  {{- end }}
{{- end }}

{{- $driver := $values.driver }}
{{- if $driver.enabled }}
  {{- if not (or $driver.deployDefault $driver.instances) }}
    {{- fail "driver.deployDefault is false and driver.instances is empty, so no node would get a driver; add an instance, or set driver.deployDefault=true" }}
  {{- end }}
  {{- $blocks := dict "driver" $driver }}
  {{- range $key, $instance := $driver.instances }}
    {{- $path := printf "driver.instances.%s" $key }}
    {{- if not (regexMatch "^[a-z0-9]([-a-z0-9]{0,38}[a-z0-9])?$" $key) }}
      {{- fail (printf "%s: the key becomes part of a name; use at most 40 lowercase letters, digits and inner hyphens" $path) }}
    {{- end }}
    {{- if not ($instance | default dict).nodeSelector }}
      {{- fail (printf "%s has no nodeSelector, and inherits none; add one, such as rebellions.ai/npu.family: atom" $path) }}
    {{- end }}
    {{- $_ := set $blocks $path $instance }}
  {{- end }}
  {{- range $path, $block := $blocks }}
    {{- if eq (toString ($block.image | default dict).tag) "" }}
      {{- fail (printf "%s.image.tag is empty; set it to a driver version, in quotes" $path) }}
    {{- end }}
    {{- /* Dropping a half-written entry would give a canary's driver to further nodes. */}}
    {{- range $label, $value := $block.nodeSelector }}
      {{- if or (kindIs "invalid" $value) (not (regexMatch "^([[:alnum:]]([-_.[:alnum:]]{0,61}[[:alnum:]])?)?$" (toString $value))) }}
        {{- fail (printf "%s.nodeSelector has no valid value for %s; give it one that a label can have, or remove it" $path $label) }}
      {{- end }}
    {{- end }}
    {{- range $label := list "rebellions.ai/npu.driver.owner" "rebellions.ai/npu.driver.pool" "rebellions.ai/npu.deploy.driver" }}
      {{- if hasKey ($block.nodeSelector | default dict) $label }}
        {{- fail (printf "%s.nodeSelector uses %s, which the operator routes by; remove it" $path $label) }}
      {{- end }}
    {{- end }}
  {{- end }}
{{- end }}
