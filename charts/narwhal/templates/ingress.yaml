{{- if and .Values.enableWebService (.Values.ingress).enabled }}
{{- $ingress := .Values.ingress -}}
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  {{- include "narwhal.metadata" (list . "yunikorn-ingress") | nindent 2 }}
  {{- with $ingress.annotations }}
  annotations:
    {{- include "narwhal.strings" (list .) | nindent 4 }}
  {{- end }}
spec:
  {{- with $ingress.ingressClassName }}
  ingressClassName: {{ quote . }}
  {{- end }}
  {{- with $ingress.tls }}
  tls:
    {{- range . }}
    - {{ pick . "hosts" "secretName" | toJson }}
    {{- end }}
  {{- end }}
  rules:
    {{- range $ingress.hosts }}
    - host: {{ .host | default "" | quote }}
      http:
        paths:
          {{- /* The API server rejects a rule without paths. */}}
          {{- range .paths | default (list "/") }}
          - path: {{ quote . }}
            pathType: {{ $ingress.pathType | default "Prefix" }}
            backend:
              service: {name: yunikorn-service, port: {number: {{ int $.Values.service.portWeb }}}}
          {{- end }}
    {{- end }}
{{- end }}
