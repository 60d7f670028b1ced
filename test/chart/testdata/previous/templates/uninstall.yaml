{{- /*
Removes, at uninstall, what the release does not own. Each hook is an empty
object of the same name: Helm deletes the real one to make room for it, and
then deletes the hook. So no Job has to run, and a rollback removes nothing.
*/}}
{{- define "narwhal.removal" -}}
helm.sh/hook: post-delete
helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
helm.sh/hook-weight: {{ quote . }}
{{- end }}

{{- if not (include "narwhal.templateOnly" .) }}
{{- /*
YuniKorn's RBAC goes first. It would let an admission controller that has not
stopped yet register its webhooks again.
*/}}
{{- $leftovers := dict
  "ClusterRoleBinding" (list "yunikorn-rbac" "yunikorn-rbac-kube-scheduler" "yunikorn-rbac-volume-scheduler" "yunikorn-admission-controller-cluster-rbac")
  "ClusterRole" (list "yunikorn-scheduler" "yunikorn-admission-controller-cluster-role")
  "RoleBinding" (list "yunikorn-rbac" "yunikorn-admission-controller-rbac")
  "Role" (list "yunikorn-scheduler" "yunikorn-admission-controller-role") }}
{{- range $kind, $names := $leftovers }}
{{- $namespace := hasPrefix "Cluster" $kind | ternary "" $.Release.Namespace }}
{{- range $name := $names }}
{{- $found := lookup "rbac.authorization.k8s.io/v1" $kind $namespace $name }}
{{- if dig "metadata" "annotations" "helm.sh/hook" "" $found }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  name: {{ $name }}
  {{- with $namespace }}
  namespace: {{ quote . }}
  {{- end }}
  annotations:
    {{- include "narwhal.removal" 0 | nindent 4 }}
{{- with $found.roleRef }}
roleRef: {{ toJson . }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}

{{- range $kind, $name := include "narwhal.webhookConfigurations" . | fromYaml }}
{{- if or $.Values.embedAdmissionController (lookup "admissionregistration.k8s.io/v1" $kind "" $name) }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: {{ $kind }}
metadata:
  name: {{ $name }}
  annotations:
    {{- include "narwhal.removal" 1 | nindent 4 }}
{{- end }}
{{- end }}

{{- /* Or a later install could start on this one's queues. It goes last, when no webhook can refuse it. */}}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: narwhal-last-good-queues
  namespace: {{ .Release.Namespace | quote }}
  annotations:
    {{- include "narwhal.removal" 2 | nindent 4 }}
{{- end }}
