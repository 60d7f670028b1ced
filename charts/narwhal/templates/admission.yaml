{{- /* Returns the container and volumes. Arguments: the root context and the result of narwhal.rollout. */}}
{{- define "narwhal.admission" -}}
{{- $values := (first .).Values.admissionController }}
{{- $certManager := ((first .).Values.certManager).enabled }}
{{- $rollout := last . }}
container:
  name: yunikorn-admission-controller
  args:
    - admission
    {{- if $certManager }}
    - --cert-dir=/run/secrets/webhook
    {{- end }}
    {{- /* Without a second pod to receive requests, a shutdown delay would only prolong the outage. */}}
    {{- if or $rollout.surge (gt (int $rollout.replicas) 1) }}
    - --shutdown-delay=5s
    {{- end }}
  ports:
    - {name: webhook-api, containerPort: 9089}
  resources:
    {{- range $kind := list "requests" "limits" }}
    {{ $kind }}: {{ pick (get ($values.resources | default dict) $kind | default dict) "cpu" "memory" | toJson }}
    {{- end }}
  # No liveness probe: /health fails for reasons that a restart does not fix.
  startupProbe:
    httpGet: {scheme: HTTPS, path: /health, port: webhook-api}
    periodSeconds: 2
    timeoutSeconds: 10
    failureThreshold: 150
  readinessProbe:
    httpGet: {scheme: HTTPS, path: /health, port: webhook-api}
    periodSeconds: 5
    timeoutSeconds: 10
    failureThreshold: 3
  volumeMounts:
    - {name: admission-controller-secrets, mountPath: /run/secrets/webhook, readOnly: true}
volumes:
  - name: admission-controller-secrets
    secret: {secretName: {{ if $certManager }}narwhal-admission-tls{{ else }}admission-controller-secrets{{ end }}}
{{- end }}

{{- if .Values.embedAdmissionController }}
{{- $rollout := include "narwhal.admissionRollout" . | fromYaml }}
{{- $component := include "narwhal.admission" (list . $rollout) | fromYaml }}
{{- include "narwhal.deployment" (dict "root" . "name" "yunikorn-admission-controller" "values" .Values.admissionController "container" $component.container "volumes" $component.volumes "rollout" $rollout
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
{{- /*
The admission controller writes the data. It is omitted here so that upgrades and
rollbacks keep the CAs.
*/}}
apiVersion: v1
kind: Secret
metadata:
  {{- include "narwhal.metadata" (list . "admission-controller-secrets") | nindent 2 }}
type: Opaque
{{- end }}
