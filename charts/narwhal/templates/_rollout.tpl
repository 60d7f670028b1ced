{{/*
Resolves the values whose default depends on the cluster. Arguments: the root context, a
Deployment's name and the component's values. Returns YAML with:
  replicas, hostNetwork
  surge     whether a rollout starts the new pod before it stops the old one
  grows     whether replicas exceeds the installed Deployment's replica count
  deferred  whether the default second replica is postponed until the next upgrade
*/}}
{{- define "narwhal.rollout" -}}
{{- $root := first . }}
{{- $values := last . }}
{{- $installed := (lookup "apps/v1" "Deployment" $root.Release.Namespace (index . 1)).spec | default dict }}
{{- $installedPod := dig "template" "spec" dict $installed }}
{{- $installedReplicas := dig "replicas" 0 $installed | int }}

{{- $hasSecondNode := $values.surge }}
{{- if not (kindIs "bool" $hasSecondNode) }}
  {{- $hasSecondNode = eq (include "narwhal.hasSecondNode" $values) "true" }}
{{- end }}

{{- /*
When replicas and the template change together, Kubernetes first scales the old
ReplicaSet. That would start a second YuniKorn scheduler, which has no leader
election, or a pod of the preempting class narwhal-critical.
*/}}
{{- $isYuniKorn := ne (dig "template" "metadata" "labels" "app.kubernetes.io/name" "" $installed) "narwhal" }}
{{- $isUnsafeToScale := and (eq $installedReplicas 1) (or $isYuniKorn (eq (get $installedPod "priorityClassName") "narwhal-critical")) }}
{{- $replicas := int $values.replicaCount }}
{{- $deferred := false }}
{{- if kindIs "invalid" $values.replicaCount }}
  {{- $deferred = and $hasSecondNode $isUnsafeToScale }}
  {{- $replicas = and $hasSecondNode (not $deferred) | ternary 2 1 }}
{{- end }}

{{- /* Keep the installed Deployment's hostNetwork, unless Pod Security would reject its pods. */}}
{{- $hostNetwork := $values.hostNetwork }}
{{- if kindIs "invalid" $hostNetwork }}
  {{- $level := dig "metadata" "labels" "pod-security.kubernetes.io/enforce" "privileged" (lookup "v1" "Namespace" "" $root.Release.Namespace) }}
  {{- $hostNetwork = and (dig "hostNetwork" false $installedPod) (eq $level "privileged") }}
{{- end -}}

replicas: {{ $replicas }}
hostNetwork: {{ $hostNetwork }}
{{- /* With several replicas, one stays available during a rollout, so no surge pod is required. */}}
surge: {{ and $hasSecondNode (le $replicas 1) }}
grows: {{ and (not (empty $installed)) (gt $replicas $installedReplicas) }}
deferred: {{ $deferred }}
{{- end }}

{{/* Each template returns narwhal.rollout for one Deployment. The argument is the root context. */}}
{{- define "narwhal.schedulerRollout" -}}
{{ include "narwhal.rollout" (list . "yunikorn-scheduler" .Values.AsMap) }}
{{- end }}
{{- define "narwhal.admissionRollout" -}}
{{ if .Values.embedAdmissionController }}{{ include "narwhal.rollout" (list . "yunikorn-admission-controller" .Values.admissionController) }}{{ end }}
{{- end }}

{{/*
Returns "true" if at least two schedulable nodes match the nodeSelector and tolerations,
or if lookup returns no nodes, as under helm template. The argument is a component's
values.
*/}}
{{- define "narwhal.hasSecondNode" -}}
{{- $values := . }}
{{- $nodes := (lookup "v1" "Node" "" "").items | default list }}
{{- $usableCount := 0 }}
{{- range $node := $nodes }}
  {{- $fits := not ($node.spec).unschedulable }}
  {{- range $key, $value := $values.nodeSelector }}
    {{- $fits = and $fits (eq (dig "metadata" "labels" $key "" $node) (include "narwhal.text" $value)) }}
  {{- end }}
  {{- range $taint := ($node.spec).taints }}
    {{- $fits = and $fits (or (eq $taint.effect "PreferNoSchedule") (include "narwhal.tolerates" (list $values.tolerations $taint))) }}
  {{- end }}
  {{- if $fits }}{{ $usableCount = add1 $usableCount }}{{ end }}
  {{- if gt $usableCount 1 }}{{ break }}{{ end }}
{{- end }}
{{- or (empty $nodes) (gt $usableCount 1) }}
{{- end }}

{{/* Returns a non-empty string if a toleration matches the taint. Arguments: tolerations and a taint. */}}
{{- define "narwhal.tolerates" -}}
{{- $taint := last . }}
{{- range first . }}
  {{- $matchesValue := or (eq (toString .operator) "Exists") (eq (.value | default "" | toString) ($taint.value | default "")) }}
  {{- if and $matchesValue (has (.key | default "") (list "" $taint.key)) (has (.effect | default "") (list "" $taint.effect)) }}true{{ end }}
{{- end }}
{{- end }}

{{/*
Returns a component's tolerations, plus defaults that evict its pod from a not-ready or
unreachable node after 30 s instead of 300 s. The argument is the component's values.
*/}}
{{- define "narwhal.tolerations" -}}
{{- $tolerations := .tolerations | default list }}
{{- range list "node.kubernetes.io/not-ready" "node.kubernetes.io/unreachable" }}
  {{- if not (include "narwhal.tolerates" (list $tolerations (dict "key" . "effect" "NoExecute"))) }}
    {{- $tolerations = append $tolerations (dict "key" . "operator" "Exists" "effect" "NoExecute" "tolerationSeconds" 30) }}
  {{- end }}
{{- end }}
{{- toYaml $tolerations }}
{{- end }}
