{{- $deprecated := dict "queues.yaml" .Values.configuration "service.placeholderImage" .Values.placeHolderImage "service.operatorPlugins" .Values.operatorPlugins }}
{{- range $key, $value := pick (.Values.admissionController | default dict) "processNamespaces" "bypassNamespaces" "labelNamespaces" "noLabelNamespaces" }}
  {{- $_ := set $deprecated (print "admissionController.filtering." $key) $value }}
{{- end }}
{{- range $key, $value := $deprecated }}
  {{- if not $value }}{{ $_ := unset $deprecated $key }}{{ end }}
{{- end -}}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "narwhal.metadata" (list . "yunikorn-defaults") | nindent 2 }}
  annotations:
    helm.sh/resource-policy: keep
data:
  {{- include "narwhal.strings" (list $deprecated .Values.yunikornDefaults) | nindent 2 }}
