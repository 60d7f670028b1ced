{{- /*
YuniKorn's accounts are hooks, which no release owns, so Helm would refuse them
as ordinary objects. An account that exists is left alone: to recreate it would
void the tokens of running pods and drop its annotations. The delete policy
only displaces Helm's default, which is to recreate. Without Helm they are
ordinary objects, since applying one does not recreate it.
*/}}
{{- $accounts := list .Values.serviceAccount }}
{{- if .Values.embedAdmissionController }}
  {{- $accounts = append $accounts .Values.admissionController.serviceAccount }}
{{- end }}
{{- range uniq $accounts }}
{{- if not (lookup "v1" "ServiceAccount" $.Release.Namespace .) }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "narwhal.metadata" (list $ .) | nindent 2 }}
  {{- if not (include "narwhal.templateOnly" $) }}
  annotations:
    helm.sh/hook: pre-install,pre-upgrade
    helm.sh/hook-delete-policy: hook-failed
  {{- end }}
{{- end }}
{{- end }}
