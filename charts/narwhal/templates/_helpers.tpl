{{/*
With --reuse-values, Helm uses the previous chart's defaults instead of this chart's, so
any value that YuniKorn's chart lacks can be missing. The templates therefore use the
nil-safe form (.Values.a).b.
*/}}

{{- define "narwhal.labels" -}}
app: yunikorn
chart: {{ printf "%s-%s" .Chart.Name .Chart.Version | replace "+" "_" | quote }}
release: {{ .Release.Name | quote }}
heritage: {{ .Release.Service }}
app.kubernetes.io/name: narwhal
{{- end }}

{{/* Renders object metadata. Arguments: the root context, a name and an optional map of extra labels. */}}
{{- define "narwhal.metadata" -}}
{{- $root := first . -}}
name: {{ index . 1 | quote }}
namespace: {{ $root.Release.Namespace | quote }}
labels:
  {{- include "narwhal.strings" (list (include "narwhal.labels" $root | fromYaml) (slice . 2 | first)) | nindent 2 }}
{{- end }}

{{/*
Renders a Deployment's selector labels. Arguments: the root context and the Deployment's
name. Selectors are immutable, so the labels must be identical to those of YuniKorn's
chart.
*/}}
{{- define "narwhal.selector" -}}
app: yunikorn
component: {{ last . }}
release: {{ (first .).Release.Name | quote }}
{{- end }}

{{/*
Formats a value as a string. Helm parses numbers as floats, and would otherwise print
1048576 as 1.048576e+06.
*/}}
{{- define "narwhal.text" -}}
{{ if kindIs "string" . }}{{ . }}{{ else }}{{ toJson . }}{{ end }}
{{- end }}

{{/* Merges a list of maps into one map of strings. Later maps take precedence, and null values are ignored. */}}
{{- define "narwhal.strings" -}}
{{- $merged := dict }}
{{- range . }}
  {{- range $key, $value := . }}
    {{- if not (kindIs "invalid" $value) }}
      {{- $_ := set $merged $key (printf "%q: %q" $key (include "narwhal.text" $value)) }}
    {{- end }}
  {{- end }}
{{- end }}
{{- values $merged | sortAlpha | join "\n" | default "{}" }}
{{- end }}

{{- define "narwhal.image" -}}
{{- $repository := (.Values.image).repository | default "narwhal" }}
{{- $tag := (.Values.image).tag | default .Chart.AppVersion | include "narwhal.text" }}
{{- $name := base $repository }}
{{- if or (and (hasPrefix "yunikorn" $name) (not (contains "narwhal" $name))) (regexMatch "^(scheduler|admission|web)-" $tag) }}
  {{- fail (printf "image.repository and image.tag give %s:%s, which names a YuniKorn image. Remove both from your values, or name Narwhal's image: --set image.repository=REGISTRY/narwhal --set image.tag=%s. With --reuse-values, which carries YuniKorn's over, set both." $repository $tag .Chart.AppVersion) }}
{{- end }}
{{- printf "%s:%s" $repository $tag }}
{{- end }}

{{/* Returns the name of the REST API's TLS Secret, or an empty string if TLS is disabled. */}}
{{- define "narwhal.restSecret" -}}
{{- with (.Values.rest).tls }}
  {{- if not .enabled }}
  {{- else if .secretName }}{{ .secretName }}
  {{- else if ($.Values.certManager).enabled }}narwhal-rest-tls
  {{- else }}{{ fail "rest.tls.enabled needs a certificate: set rest.tls.secretName or certManager.enabled" }}
  {{- end }}
{{- end }}
{{- end }}

{{/* Returns the names of the Deployments' ServiceAccounts as a YAML list. */}}
{{- define "narwhal.accounts" -}}
{{- $accounts := list .Values.serviceAccount }}
{{- if .Values.embedAdmissionController }}
  {{- $accounts = append $accounts .Values.admissionController.serviceAccount }}
{{- end }}
{{- uniq $accounts | toYaml }}
{{- end }}

{{/* Returns the name of the chart's PriorityClass, or an empty string if it is disabled. */}}
{{- define "narwhal.priorityClass" -}}
{{ if ne (toString (.Values.priorityClass).enabled) "false" }}narwhal-critical-nonpreempting{{ end }}
{{- end }}

{{/*
Returns "true" under helm template, which Argo CD and Kustomize use; they do not run
hooks as Helm does. The IsInstall check excludes the dry run of an upgrade, in which
lookup also returns nothing.
*/}}
{{- define "narwhal.templateOnly" -}}
{{ if and .Release.IsInstall (not (lookup "v1" "Namespace" "" "kube-system")) }}true{{ end }}
{{- end }}

{{/* Returns a YAML map from kind to name for both webhook configurations. */}}
{{- define "narwhal.webhookConfigurations" -}}
MutatingWebhookConfiguration: yunikorn-admission-controller-mutations
ValidatingWebhookConfiguration: yunikorn-admission-controller-validations
{{- end }}
