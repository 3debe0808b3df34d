{{/* Which of releases.yaml is meant, and the values with its defaults. */}}

{{/* Files every value of a map under its dotted path. Takes a dict to fill, a prefix and the map. */}}
{{- define "rbln.paths" }}
{{- $all := index . 0 }}{{ $prefix := index . 1 }}
{{- range $key, $value := index . 2 }}
  {{- if not (kindIs "invalid" $value) }}{{ $_ := set $all (print $prefix $key) $value }}{{ end }}
  {{- if kindIs "map" $value }}{{ include "rbln.paths" (list $all (print $prefix $key ".") $value) }}{{ end }}
{{- end }}
{{- end }}

{{/* Fills in, in place, what the first map leaves unset. Unlike with merge, false and "" stay. */}}
{{- define "rbln.underlay" -}}
{{- $values := first . }}
{{- range $key, $default := last . }}
  {{- if or (not (hasKey $values $key)) (kindIs "invalid" (get $values $key)) }}
    {{- $_ := set $values $key $default }}
  {{- else if kindIs "map" $default }}
    {{- include "rbln.underlay" (list (get $values $key) $default) }}
  {{- end }}
{{- end }}
{{- end }}

{{/* The name of the release that the validator's tag plainly belongs to, if it does. */}}
{{- define "rbln.releaseOfValidator" -}}
{{- $tag := .Values.validator.image.tag | default "" | toString | trim | lower }}
{{- if regexMatch "^v?[0-9]{1,2}\\.[0-9]{1,3}([^0-9a-z]|$)" $tag }}
  {{- $numbers := regexFindAll "[0-9]+" $tag 2 }}
  {{- $version := printf "%d.%d.0" (first $numbers | atoi) (last $numbers | atoi) }}
  {{- $releases := .Files.Get "releases.yaml" | fromYamlArray }}
  {{- $name := (first $releases).name }}
  {{- range $releases }}
    {{- if semverCompare (print ">=" .name) $version }}{{ $name = .name }}{{ end }}
  {{- end }}
  {{- $name }}
{{- end }}
{{- end }}

{{/*
The release's entry, as JSON. If only tags point to it, the RBLNDrivers stay those of the first
release: such values may be older than the release, and Helm would delete their RBLNDriver.
*/}}
{{- define "rbln.release" -}}
{{- $releases := .Files.Get "releases.yaml" | fromYamlArray }}
{{- $oldest := first $releases }}{{ $chosen := $oldest }}
{{- $given := dict }}{{ include "rbln.paths" (list $given "" .Values) }}
{{- $named := .Values.vendorRelease | default "" | toString | trim }}
{{- $ofValidator := include "rbln.releaseOfValidator" . }}
{{- $instances := .Values.driver.instances | default dict }}
{{- /* Helm drops an instance that is set to null, but values reused from an earlier chart lack it too. */}}
{{- $hasEveryKey := and (hasKey .Values "vendorRelease") (hasKey $given "driver.instances") }}
{{- $names := list }}{{ $hasTag := false }}
{{- range $release := $releases }}
  {{- $names = append $names .name }}
  {{- $isMarked := false }}{{ $isTagged := false }}
  {{- range $path, $value := $given }}
    {{- range $release.marks }}
      {{- if and $value (regexMatch (printf "^%s$" .) $path) }}{{ $isMarked = true }}{{ end }}
    {{- end }}
  {{- end }}
  {{- range $key, $_ := .defaults.driver.instances }}
    {{- $instance := get $instances $key }}
    {{- if and $instance (not $instance.nodeSelector) }}{{ $isMarked = true }}{{ end }}
    {{- if and $hasEveryKey (not (kindIs "map" $instance)) }}{{ $isMarked = true }}{{ end }}
  {{- end }}
  {{- $tags := dict }}{{ include "rbln.paths" (list $tags "" .defaults) }}
  {{- range $path, $tag := $tags }}
    {{- if and (hasSuffix ".tag" $path) (hasPrefix "v" (toString $tag)) (eq (toString $tag) (toString (get $given $path))) }}
      {{- $isTagged = true }}
    {{- end }}
  {{- end }}
  {{- /* An operand's tag yields to a tag or key of an earlier release, and to any validator's tag. */}}
  {{- $hasEarlierTag := $hasTag }}{{ $hasTag = or $hasTag $isTagged }}
  {{- if $hasEarlierTag }}{{ $isTagged = false }}{{ end }}
  {{- range .lacks }}{{ if hasKey $given . }}{{ $isTagged = false }}{{ end }}{{ end }}
  {{- if $.Values.validator.image.tag }}{{ $isTagged = eq $ofValidator .name }}{{ end }}
  {{- if $named }}
    {{- if regexMatch (printf "^[vV]?%s(\\.[0-9]+)?$" (regexQuoteMeta .name)) $named }}
      {{- $chosen = set . "isNamed" true }}
    {{- end }}
  {{- else if $isMarked }}
    {{- $chosen = . }}
  {{- else if $isTagged }}
    {{- $_ := set .defaults.driver "deployDefault" $oldest.defaults.driver.deployDefault }}
    {{- $_ := unset .defaults.driver "instances" }}
    {{- $chosen = . }}
  {{- end }}
{{- end }}
{{- if and $named (not $chosen.isNamed) }}
  {{- fail (printf "vendorRelease is %q; set it to %s, or leave it empty" $named (join " or " $names)) }}
{{- end }}
{{- toJson (set $chosen "isOldest" (eq $chosen.name $oldest.name)) }}
{{- end }}

{{/* Joins lists of pull secrets into one of names, as JSON. Of equal names the last keeps its place. */}}
{{- define "rbln.joinedSecrets" -}}
{{- $all := list }}
{{- range . }}{{ $all = concat $all (. | default list) }}{{ end }}
{{- include "rbln.secretNames" (reverse $all) | fromJsonArray | reverse | toJson }}
{{- end }}

{{/*
The values with the release's defaults, and without what it lacks, as JSON. Each list of pull
secrets is whole, but for those under driver, which `sharedSecrets` has yet to join.
*/}}
{{- define "rbln.values" -}}
{{- $release := include "rbln.release" . | fromJson }}
{{- $values := deepCopy .Values }}
{{- range $release.lacks }}
  {{- $steps := splitList "." . }}
  {{- $_ := unset (eq (len $steps) 1 | ternary $values (get $values (first $steps))) (last $steps) }}
{{- end }}

{{- $builtIn := $release.defaults.driver.instances | default dict }}
{{- $_ := unset $release.defaults.driver "instances" }}
{{- $instances := $values.driver.instances | default dict }}
{{- /* values.yaml has an empty place for each of the latest release's instances. */}}
{{- range $key, $_ := (.Files.Get "releases.yaml" | fromYamlArray | last).defaults.driver.instances }}
  {{- $instance := get $instances $key }}
  {{- if and (kindIs "map" $instance) (hasKey $builtIn $key) }}
    {{- $merged := get $builtIn $key }}
    {{- include "rbln.overlay" (list $merged $instance) }}
    {{- $_ := set $instances $key $merged }}
  {{- else if not $instance }}
    {{- $_ := unset $instances $key }}
  {{- end }}
{{- end }}
{{- /* An empty tag is left to the CRD, whose default is the oldest release's. */}}
{{- if not (or $release.isOldest $values.validator.image.tag) }}{{ $_ := unset $values.validator.image "tag" }}{{ end }}
{{- include "rbln.underlay" (list $values $release.defaults) }}

{{- $operator := $values.operator }}{{ $hooks := $values.crds.upgrade }}
{{- $_ := set $hooks "imagePullSecrets" (concat ($operator.imagePullSecrets | default list) ($hooks.imagePullSecrets | default list)) }}
{{- /* Helm shares `global` with every subchart, so there it may be meant for another. */}}
{{- if or $release.isNamed (not $release.isOldest) }}
  {{- $shared := ($values.global | default dict).imagePullSecrets | default list }}
  {{- if not (kindIs "slice" $shared) }}
    {{- fail "global.imagePullSecrets must be a list of names, or of objects with a name" }}
  {{- end }}
  {{- range $shared }}
    {{- $name := . }}{{ if kindIs "map" . }}{{ $name = .name }}{{ end }}
    {{- if not (and (kindIs "string" $name) (trim $name)) }}
      {{- fail "global.imagePullSecrets has an entry without a name; give it one, or remove it" }}
    {{- end }}
  {{- end }}
  {{- $_ := set $values "sharedSecrets" $shared }}
  {{- $blocks := list $operator $hooks }}
  {{- range $key, $_ := omit $release.defaults "driver" }}{{ $blocks = append $blocks (get $values $key) }}{{ end }}
  {{- range $blocks }}
    {{- $_ := set . "imagePullSecrets" (include "rbln.joinedSecrets" (list $shared .imagePullSecrets) | fromJsonArray) }}
  {{- end }}
{{- end }}
{{- toJson $values }}
{{- end }}
