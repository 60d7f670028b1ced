{{- /*
Under helm template no hook deletes the webhook configurations, so they are rendered as
regular resources and pruned with the others. The admission controller adds the
webhooks. Reapplying these objects changes nothing, because they omit the webhooks
field.
*/}}
{{- if and .Values.embedAdmissionController (include "narwhal.templateOnly" .) }}
{{- range $kind, $name := include "narwhal.webhookConfigurations" . | fromYaml }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: {{ $kind }}
metadata:
  name: {{ $name }}
  labels:
    {{- include "narwhal.labels" $ | nindent 4 }}
{{- end }}
{{- end }}
