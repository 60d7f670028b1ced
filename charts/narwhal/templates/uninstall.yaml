{{- /*
These hooks delete, at uninstall, the objects that the release does not own. Each hook
is an empty object with the same name: Helm deletes the existing object before it
creates the hook, and then deletes the hook. No Job is required, and a rollback deletes
nothing.
*/}}
{{- define "narwhal.removal" -}}
helm.sh/hook: post-delete
helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
helm.sh/hook-weight: {{ quote . }}
{{- end }}

{{- if not (include "narwhal.templateOnly" .) }}
{{- /*
Helm deletes the release's roles before the scheduler's pod receives SIGTERM. This Role
allows the leader to save its usage records, after which the leader deletes the
RoleBinding.
*/}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "narwhal.metadata" (list . "narwhal-uninstall") | nindent 2 }}
  annotations: {helm.sh/hook: pre-delete}
rules:
  - {apiGroups: [""], resources: [configmaps], verbs: [get, create, update]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [narwhal-scheduler], verbs: [get, update]}
  - {apiGroups: [rbac.authorization.k8s.io], resources: [rolebindings], resourceNames: [narwhal-uninstall], verbs: [delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "narwhal.metadata" (list . "narwhal-uninstall") | nindent 2 }}
  annotations: {helm.sh/hook: pre-delete, helm.sh/hook-weight: "1"}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: narwhal-uninstall}
subjects:
  - {kind: ServiceAccount, name: {{ quote .Values.serviceAccount }}, namespace: {{ quote .Release.Namespace }}}

{{- /*
YuniKorn's RBAC objects are deleted first. They would allow an admission controller that
is still running to register its webhooks again.
*/}}
{{- $yunikornRBAC := dict
  "ClusterRoleBinding" (list "yunikorn-rbac" "yunikorn-rbac-kube-scheduler" "yunikorn-rbac-volume-scheduler" "yunikorn-admission-controller-cluster-rbac")
  "ClusterRole" (list "yunikorn-scheduler" "yunikorn-admission-controller-cluster-role")
  "RoleBinding" (list "yunikorn-rbac" "yunikorn-admission-controller-rbac")
  "Role" (list "yunikorn-scheduler" "yunikorn-admission-controller-role") }}
{{- range $kind, $names := $yunikornRBAC }}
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

{{- /*
Delete the saved queue file so that a later install cannot start with it. It is deleted
last, when no webhook can deny the request.
*/}}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: narwhal-last-good-queues
  namespace: {{ .Release.Namespace | quote }}
  annotations:
    {{- include "narwhal.removal" 2 | nindent 4 }}
{{- end }}
