{{- if (.Values.serviceMonitor).enabled }}
{{- $monitor := .Values.serviceMonitor }}
{{- $accountTokenFile := "/var/run/secrets/kubernetes.io/serviceaccount/token" }}
{{- $tokenFile := $monitor.bearerTokenFile | default (empty (.Values.rest).authenticate | ternary "" $accountTokenFile) }}
{{- if and (eq $tokenFile $accountTokenFile) (not (include "narwhal.restSecret" .)) }}
  {{- fail "the ServiceMonitor would send Prometheus's token for the API server over plain HTTP: set rest.tls.enabled, or set serviceMonitor.bearerTokenFile to a projected token with the audience narwhal" }}
{{- end }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "narwhal.metadata" (list . "narwhal-scheduler" $monitor.labels) | nindent 2 }}
spec:
  selector:
    matchLabels: {app: yunikorn, release: {{ quote .Release.Name }}}
  endpoints:
    - port: yunikorn-core
      path: /metrics
      interval: {{ $monitor.interval | default "30s" }}
      {{- with include "narwhal.restSecret" . }}
      scheme: https
      {{- $verified := dict "serverName" (printf "yunikorn-service.%s.svc" $.Release.Namespace) "ca" (dict "secret" (dict "name" . "key" "ca.crt")) }}
      tlsConfig: {{ $monitor.tlsConfig | default $verified | toJson }}
      {{- end }}
      {{- with $tokenFile }}
      bearerTokenFile: {{ quote . }}
      {{- end }}
{{- if .Values.embedAdmissionController }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "narwhal.metadata" (list . "narwhal-admission" $monitor.labels) | nindent 2 }}
spec:
  selector:
    matchLabels: {app: yunikorn-admission-controller-service, release: {{ quote .Release.Name }}}
  endpoints:
    - targetPort: webhook-api
      path: /metrics
      interval: {{ $monitor.interval | default "30s" }}
      scheme: https
      {{- /*
      Verification is skipped because the scrape sends no credentials, and an expired
      certificate must not prevent scraping the metric for the expiry alert.
      */}}
      tlsConfig: {insecureSkipVerify: true}
{{- end }}
{{- end }}

{{- if (.Values.prometheusRule).enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "narwhal.metadata" (list . "narwhal" .Values.prometheusRule.labels) | nindent 2 }}
spec:
  groups:
    {{- range (.Files.Get "files/alerts.yaml" | fromYaml).groups }}
    {{- if or $.Values.embedAdmissionController (ne .name "narwhal-admission") }}
    {{- list . | toYaml | nindent 4 }}
    {{- end }}
    {{- end }}
{{- end }}

{{- if (.Values.grafanaDashboard).enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "narwhal.metadata" (list . "narwhal-dashboard" (.Values.grafanaDashboard.labels | default (dict "grafana_dashboard" "1"))) | nindent 2 }}
data:
  narwhal.json: {{ .Files.Get "files/dashboard.json" | quote }}
{{- end }}
