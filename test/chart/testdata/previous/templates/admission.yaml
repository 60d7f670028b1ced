{{- /*
"true" if a new pod can start beside the old ones. On the host's network that takes
a spare node, and to wait for one that does not exist would never end. Where no
node can be seen, as in helm template, there is taken to be one.
*/}}
{{- define "narwhal.spareNode" -}}
{{- $values := .Values.admissionController }}
{{- if kindIs "bool" $values.surge }}{{ $values.surge }}
{{- else }}
  {{- $nodes := (lookup "v1" "Node" "" "").items | default list }}
  {{- $usable := 0 }}
  {{- range $node := $nodes }}
    {{- $fits := not ($node.spec).unschedulable }}
    {{- range $key, $value := $values.nodeSelector }}
      {{- $fits = and $fits (eq (dig "metadata" "labels" $key "" $node) (include "narwhal.text" $value)) }}
    {{- end }}
    {{- range $taint := ($node.spec).taints }}
      {{- $tolerated := eq $taint.effect "PreferNoSchedule" }}
      {{- range $values.tolerations }}
        {{- $same := or (eq (toString .operator) "Exists") (eq (.value | default "" | toString) ($taint.value | default "")) }}
        {{- $tolerated = or $tolerated (and $same (has (.key | default "") (list "" $taint.key)) (has (.effect | default "") (list "" $taint.effect))) }}
      {{- end }}
      {{- $fits = and $fits $tolerated }}
    {{- end }}
    {{- if $fits }}{{ $usable = add1 $usable }}{{ end }}
  {{- end }}
  {{- or (empty $nodes) (gt (int $usable) 1) }}
{{- end }}
{{- end }}

{{- define "narwhal.admission" -}}
{{- $values := .Values.admissionController }}
{{- $surge := or (not $values.hostNetwork) (eq (include "narwhal.spareNode" .) "true") }}
{{- $certManager := (.Values.certManager).enabled }}
{{- if $values.hostNetwork }}
{{- /* Several replicas cover for each other, wherever they may run. */}}
{{- $waits := and $surge (le (int $values.replicaCount) 1) }}
rollingUpdate: {maxSurge: {{ ternary 1 0 $waits }}, maxUnavailable: {{ ternary 0 1 $waits }}}
{{- end }}
container:
  name: yunikorn-admission-controller
  args:
    - admission
    {{- if $certManager }}
    - --cert-dir=/run/secrets/webhook
    {{- end }}
    {{- /* With no other pod to move callers to, a delay would only lengthen the gap. */}}
    {{- if or $surge (gt (int $values.replicaCount) 1) }}
    - --shutdown-delay=5s
    {{- end }}
  ports:
    - {name: webhook-api, containerPort: 9089}
  resources:
    {{- range $kind := list "requests" "limits" }}
    {{ $kind }}: {{ pick (get ($values.resources | default dict) $kind | default dict) "cpu" "memory" | toJson }}
    {{- end }}
  # No liveness probe: /health fails for reasons that a restart does not cure.
  startupProbe:
    httpGet: {scheme: HTTPS, path: /health, port: webhook-api}
    periodSeconds: 10
    failureThreshold: 30
  readinessProbe:
    httpGet: {scheme: HTTPS, path: /health, port: webhook-api}
    periodSeconds: 5
    failureThreshold: 3
  volumeMounts:
    - {name: admission-controller-secrets, mountPath: /run/secrets/webhook, readOnly: true}
volumes:
  - name: admission-controller-secrets
    secret: {secretName: {{ if $certManager }}narwhal-admission-tls{{ else }}admission-controller-secrets{{ end }}}
{{- end }}

{{- if .Values.embedAdmissionController }}
{{- $own := include "narwhal.admission" . | fromYaml }}
{{- include "narwhal.deployment" (dict "root" . "name" "yunikorn-admission-controller" "values" .Values.admissionController "container" $own.container "volumes" $own.volumes "rollingUpdate" $own.rollingUpdate
      "podSecurity" .Values.admissionPodSecurityContext "containerSecurity" .Values.admissionContainerSecurityContext) }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "narwhal.metadata" (list . "yunikorn-admission-controller-service" (dict "app" "yunikorn-admission-controller-service")) | nindent 2 }}
spec:
  type: {{ (.Values.admissionController.service).type | default "ClusterIP" }}
  ports:
    - {port: 443, targetPort: webhook-api}
  selector:
    {{- include "narwhal.selector" (list . "yunikorn-admission-controller") | nindent 4 }}
---
{{- /* The controller fills it. With no data here, upgrades and rollbacks keep the CAs. */}}
apiVersion: v1
kind: Secret
metadata:
  {{- include "narwhal.metadata" (list . "admission-controller-secrets") | nindent 2 }}
type: Opaque
{{- end }}
