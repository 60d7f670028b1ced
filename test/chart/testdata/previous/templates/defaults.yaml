{{- $fromValues := dict "queues.yaml" .Values.configuration "service.placeholderImage" .Values.placeHolderImage "service.operatorPlugins" .Values.operatorPlugins }}
{{- range $key, $value := pick (.Values.admissionController | default dict) "processNamespaces" "bypassNamespaces" "labelNamespaces" "noLabelNamespaces" }}
  {{- $_ := set $fromValues (print "admissionController.filtering." $key) $value }}
{{- end }}
{{- $_ := set $fromValues "admissionController.accessControl.workloadKinds" ((.Values.admissionController).workloadKinds | default list | join ",") }}
{{- range $key, $value := $fromValues }}
  {{- if not $value }}{{ $_ := unset $fromValues $key }}{{ end }}
{{- end -}}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "narwhal.metadata" (list . "yunikorn-defaults") | nindent 2 }}
  annotations:
    helm.sh/resource-policy: keep
data:
  {{- include "narwhal.strings" (list $fromValues .Values.yunikornDefaults) | nindent 2 }}
