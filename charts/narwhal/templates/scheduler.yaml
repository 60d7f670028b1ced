{{- /* Returns the container and volumes. Arguments: the root context and the result of narwhal.rollout. */}}
{{- define "narwhal.scheduler" -}}
{{- $rollout := last . }}
{{- with first . }}
{{- $secret := include "narwhal.restSecret" . }}
{{- $scheme := empty $secret | ternary "HTTP" "HTTPS" }}
container:
  name: yunikorn-scheduler-k8s
  args:
    - scheduler
    {{- if not .Values.enableWebService }}
    - --ui-listen=127.0.0.1:0
    {{- end }}
    {{- /*
    This unauthenticated listener is for kubectl port-forward. It is omitted with
    hostNetwork, because every process on the node could connect to it.
    */}}
    {{- if not $rollout.hostNetwork }}
    - --local-listen=127.0.0.1:9890
    {{- end }}
    {{- if (.Values.rest).authenticate }}
      {{- if .Values.rest.open }}{{ fail "rest.open and rest.authenticate contradict each other: set at most one" }}{{ end }}
    - --authenticate
    {{- else if (.Values.rest).open }}
    - --open-api
    {{- end }}
    {{- if $secret }}
    - --tls-cert-file=/run/secrets/rest-tls/tls.crt
    - --tls-private-key-file=/run/secrets/rest-tls/tls.key
    {{- end }}
  env:
    - name: POD_IP
      valueFrom: {fieldRef: {fieldPath: status.podIP}}
  ports:
    - {name: http1, containerPort: 9080, protocol: TCP}
    {{- if .Values.enableWebService }}
    - {name: http2, containerPort: 9889, protocol: TCP}
    {{- end }}
  resources: {{ .Values.resources | default dict | toJson }}
  # /healthz waits up to 10 s for the event loop, so timeoutSeconds must be longer.
  startupProbe:
    httpGet: {scheme: {{ $scheme }}, path: /healthz, port: http1}
    periodSeconds: 2
    timeoutSeconds: 15
    failureThreshold: 150
  readinessProbe:
    httpGet: {scheme: {{ $scheme }}, path: /readyz, port: http1}
    periodSeconds: 5
    timeoutSeconds: 15
  livenessProbe:
    httpGet: {scheme: {{ $scheme }}, path: /healthz, port: http1}
    periodSeconds: 20
    timeoutSeconds: 15
  {{- if $secret }}
  volumeMounts:
    - {name: rest-tls, mountPath: /run/secrets/rest-tls, readOnly: true}
volumes:
  - {name: rest-tls, secret: {secretName: {{ quote $secret }}}}
  {{- end }}
{{- end }}
{{- end }}

{{- $rollout := include "narwhal.schedulerRollout" . | fromYaml }}
{{- $component := include "narwhal.scheduler" (list . $rollout) | fromYaml }}
{{- include "narwhal.deployment" (dict "root" . "name" "yunikorn-scheduler" "values" .Values.AsMap "container" $component.container "volumes" $component.volumes "rollout" $rollout
      "podSecurity" .Values.podSecurityContext "containerSecurity" .Values.schedulerSecurityContext) }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "narwhal.metadata" (list . "yunikorn-service") | nindent 2 }}
spec:
  type: {{ .Values.service.type | default "ClusterIP" }}
  ports:
    - {name: yunikorn-core, port: {{ int .Values.service.port }}, targetPort: http1, protocol: TCP}
    {{- if .Values.enableWebService }}
    - {name: yunikorn-service, port: {{ int .Values.service.portWeb }}, targetPort: http2, protocol: TCP}
    {{- end }}
  selector:
    {{- include "narwhal.selector" (list . "yunikorn-scheduler") | nindent 4 }}
