{{- if (.Values.certManager).enabled }}
{{- $issuer := .Values.certManager.issuerRef }}

{{- /* A long-lived CA keeps caBundle unchanged when a serving certificate is renewed. */}}
{{- if not $issuer }}
{{- $issuer = dict "name" "narwhal-ca" }}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  {{- include "narwhal.metadata" (list . "narwhal-self-signed") | nindent 2 }}
spec:
  selfSigned: {}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  {{- include "narwhal.metadata" (list . "narwhal-ca") | nindent 2 }}
spec:
  isCA: true
  commonName: narwhal-ca
  duration: 87600h
  secretName: narwhal-ca
  issuerRef: {name: narwhal-self-signed}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  {{- include "narwhal.metadata" (list . "narwhal-ca") | nindent 2 }}
spec:
  ca: {secretName: narwhal-ca}
{{- end }}

{{- $services := dict }}
{{- if .Values.embedAdmissionController }}
  {{- $_ := set $services "narwhal-admission-tls" "yunikorn-admission-controller-service" }}
{{- end }}
{{- if and (include "narwhal.restSecret" .) (not ((.Values.rest).tls).secretName) }}
  {{- $_ := set $services "narwhal-rest-tls" "yunikorn-service" }}
{{- end }}
{{- range $secret, $service := $services }}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  {{- include "narwhal.metadata" (list $ $secret) | nindent 2 }}
spec:
  secretName: {{ $secret }}
  dnsNames:
    - {{ $service }}
    - {{ $service }}.{{ $.Release.Namespace }}
    - {{ $service }}.{{ $.Release.Namespace }}.svc
  issuerRef: {{ toJson $issuer }}
{{- end }}
{{- end }}
