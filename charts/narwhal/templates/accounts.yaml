{{- /*
YuniKorn's chart creates its ServiceAccounts as hooks, which no release owns, so Helm
would reject them as regular resources. An existing ServiceAccount is skipped, because
recreating it would invalidate the tokens of running pods and remove its annotations.
The delete policy is set only to override Helm's default, which recreates the object.
Under helm template the accounts are regular resources, because applying one does not
recreate it.
*/}}
{{- range include "narwhal.accounts" . | fromYamlArray }}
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
