{{/*
Renders a Deployment and its PodDisruptionBudget. The argument is a dict with:
  root, name                            the root context and the Deployment's name
  values                                the component's values
  container, volumes                    the component-specific container fields and volumes
  rollout                               the result of narwhal.rollout
  podSecurity, containerSecurity        the user's security contexts
*/}}
{{- define "narwhal.deployment" -}}
{{- $root := .root }}
{{- $values := .values }}
{{- $selector := include "narwhal.selector" (list $root .name) | fromYaml }}
{{- $replicas := int .rollout.replicas -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "narwhal.metadata" (list $root .name) | nindent 2 }}
spec:
  replicas: {{ $replicas }}
  strategy:
    type: RollingUpdate
    rollingUpdate: {maxSurge: {{ ternary 1 0 .rollout.surge }}, maxUnavailable: {{ ternary 0 1 .rollout.surge }}}
  selector:
    matchLabels: {{ toJson $selector }}
  template:
    metadata:
      {{- /* The scheduler uses app.kubernetes.io/name to distinguish its own pods from YuniKorn's. */}}
      labels:
        {{- include "narwhal.strings" (list $values.podLabels $selector (dict "app.kubernetes.io/name" "narwhal")) | nindent 8 }}
      {{- with $values.podAnnotations }}
      annotations:
        {{- include "narwhal.strings" (list .) | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ $values.serviceAccount | quote }}
      {{- if .rollout.hostNetwork }}
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      {{- end }}
      {{- with $root.Values.imagePullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ if kindIs "map" . }}{{ quote .name }}{{ else }}{{ quote . }}{{ end }}
        {{- end }}
      {{- end }}
      {{- with $values.nodeSelector }}
      nodeSelector:
        {{- include "narwhal.strings" (list .) | nindent 8 }}
      {{- end }}
      {{- with $values.priorityClassName | default (include "narwhal.priorityClass" $root) }}
      priorityClassName: {{ quote . }}
      {{- end }}
      tolerations:
        {{- include "narwhal.tolerations" $values | nindent 8 }}
      {{- range $key, $value := pick $values "affinity" "topologySpreadConstraints" }}
      {{- if $value }}
      {{- dict $key $value | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
      {{- if not $values.topologySpreadConstraints }}
      topologySpreadConstraints:
        {{- range list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
        - topologyKey: {{ . }}
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{ toJson $selector }}
        {{- end }}
      {{- end }}
      {{- /* runAsUser is unset: the image specifies a user, and OpenShift assigns its own. */}}
      {{- $runsAsRoot := has "0" (list (toString (.podSecurity).runAsUser) (toString (.containerSecurity).runAsUser)) }}
      securityContext:
        {{- include "narwhal.overlay" (list (dict "runAsNonRoot" (not $runsAsRoot) "seccompProfile" (dict "type" "RuntimeDefault")) .podSecurity) | nindent 8 }}
      containers:
        - image: {{ include "narwhal.image" $root | quote }}
          imagePullPolicy: {{ ($root.Values.image).pullPolicy | default "IfNotPresent" }}
          {{- omit .container "env" "volumeMounts" | toYaml | nindent 10 }}
          env:
            - name: NAMESPACE
              valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
            {{- with include "narwhal.goMemoryLimit" $values }}
            - name: GOMEMLIMIT
              value: {{ quote . }}
            {{- end }}
            {{- if not (kindIs "invalid" $values.goGC) }}
            - name: GOGC
              {{- /* YAML parses an unquoted off as false. */}}
              value: {{ include "narwhal.text" $values.goGC | replace "false" "off" | quote }}
            {{- end }}
            {{- with concat (.container.env | default list) ($values.extraEnv | default list) }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          {{- with concat (.container.volumeMounts | default list) ($values.extraVolumeMounts | default list) }}
          volumeMounts:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          securityContext:
            {{- $restrictedDefaults := dict "allowPrivilegeEscalation" ((.containerSecurity).privileged | default false) "readOnlyRootFilesystem" true "capabilities" (dict "drop" (list "ALL")) }}
            {{- include "narwhal.overlay" (list $restrictedDefaults .containerSecurity) | nindent 12 }}
          terminationMessagePolicy: FallbackToLogsOnError
      {{- with concat (.volumes | default list) ($values.extraVolumes | default list) }}
      volumes:
        {{- toYaml . | nindent 8 }}
      {{- end }}
{{- /* A PodDisruptionBudget for a single replica would either block every drain or have no effect. */}}
{{- if gt $replicas 1 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "narwhal.metadata" (list $root .name) | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{ toJson $selector }}
{{- end }}
{{- end }}

{{/*
Merges a list of two maps. Each key of the second map replaces the entire value in the
first, even if the new value is false or empty.
*/}}
{{- define "narwhal.overlay" -}}
{{- $result := first . }}
{{- range $key, $value := last . }}{{ $_ := set $result $key $value }}{{ end }}
{{- toYaml $result }}
{{- end }}

{{/* Returns the value of GOMEMLIMIT, or an empty string. The argument is a component's values. */}}
{{- define "narwhal.goMemoryLimit" -}}
{{- $percentage := float64 .goMemoryLimitPercentage }}
{{- $limit := ((.resources).limits).memory }}
{{- if not $percentage }}
  {{- with .goMemoryLimit }}{{ include "narwhal.text" . }}{{ end }}
{{- else if $limit }}
  {{- $quantity := include "narwhal.text" $limit }}
  {{- $number := regexFind "^[0-9.]+([eE][-+]?[0-9]+)?" $quantity }}
  {{- $units := dict "" 1 "m" 1e-3 "k" 1e3 "M" 1e6 "G" 1e9 "T" 1e12 "P" 1e15 "E" 1e18 "Ki" 0x1p10 "Mi" 0x1p20 "Gi" 0x1p30 "Ti" 0x1p40 "Pi" 0x1p50 "Ei" 0x1p60 }}
  {{- $unit := get $units (trimPrefix $number $quantity) }}
  {{- if not (and $number $unit) }}{{ fail (printf "resources.limits.memory is %q: write a quantity such as 500Mi or 2Gi" $quantity) }}{{ end }}
  {{- divf (mulf $number $unit $percentage) 100 | ceil | int64 }}
{{- end }}
{{- end }}
