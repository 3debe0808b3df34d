{{/* The vendor's release, and what in the values does not do what it seems to. */}}
{{- define "rbln.releaseNotes" -}}
{{- $release := include "rbln.release" . | fromJson }}
{{- $values := include "rbln.values" . | fromJson }}
{{- $given := dict }}{{ include "rbln.paths" (list $given "" .Values) }}
{{- $defaults := dict }}{{ include "rbln.paths" (list $defaults "" $release.defaults) }}
The operands are those of the vendor's release {{ $release.name }}.
{{- range $release.lacks }}
  {{- if hasKey $given . }}
WARNING: {{ . }} has no effect in this release; remove it.
  {{- end }}
{{- end }}
{{- range $other := .Files.Get "releases.yaml" | fromYamlArray }}
  {{- $theirs := dict }}{{ include "rbln.paths" (list $theirs "" .defaults) }}
  {{- range $path, $tag := $theirs }}
    {{- $own := get $defaults $path | toString }}
    {{- if and (hasSuffix ".tag" $path) (hasPrefix "v" $own) (ne $own (toString $tag)) (eq (toString $tag) (toString (get $given $path))) }}
WARNING: {{ $path }} is {{ $tag }}, of release {{ $other.name }}. This release has {{ $own }}.
    {{- end }}
  {{- end }}
{{- end }}
{{- if and (get $given "global.imagePullSecrets") (not (hasKey $values "sharedSecrets")) }}
WARNING: global.imagePullSecrets has no effect until vendorRelease is set.
{{- end }}

{{- $driver := $values.driver }}
{{- if $driver.enabled }}
  {{- $family := "rebellions.ai/npu.family" }}
  {{- /* The blocks that take driver.image.tag, and of those the ones that may select ATOM nodes. */}}
  {{- $heirs := list }}{{ $onAtom := list }}{{ $isAtomClaimed := false }}
  {{- range $key, $instance := $driver.instances }}
    {{- $selected := get .nodeSelector $family }}
    {{- if and (eq $selected "atom") (eq (len .nodeSelector) 1) }}{{ $isAtomClaimed = true }}{{ end }}
    {{- if not (.image | default dict).tag }}
      {{- $heirs = append $heirs $key }}
      {{- if has $selected (list "" "atom") }}{{ $onAtom = append $onAtom (print "rbln-driver-" $key) }}{{ end }}
    {{- end }}
  {{- end }}
  {{- if and $driver.deployDefault (not $isAtomClaimed) (has (get ($driver.nodeSelector | default dict) $family) (list "" "atom")) }}
    {{- $onAtom = append $onAtom "rbln-driver" }}
  {{- end }}
  {{- if and $onAtom (not (hasKey $given "driver.image.tag")) }}
WARNING: the default driver, {{ $driver.image.tag }}, is for Rebel100, and {{ join ", " $onAtom }} would give it to ATOM nodes. If you have any, set a tag for them.
  {{- end }}
  {{- if and (hasKey $given "driver.image.tag") (not (or $heirs $driver.deployDefault)) }}
WARNING: driver.image.tag has no effect, since every instance has a tag of its own.
  {{- end }}
  {{- if and (not $driver.deployDefault) (include "rbln.keptFallback" .) }}
RBLNDriver rbln-driver is kept as it is, because it has nodes. The rollout moves them to the instances, and an upgrade after that removes it.
  {{- end }}
{{- end }}
{{- end }}
