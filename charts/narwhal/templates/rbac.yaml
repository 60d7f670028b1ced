{{- /*
These roles have different names from YuniKorn's. YuniKorn's roles are left unmodified,
because a rollback would not restore them.
*/}}

{{- /*
Binds the ClusterRole and the Role of one name to a ServiceAccount. Arguments: the root
context, the roles' name and the ServiceAccount's name.
*/}}
{{- define "narwhal.bindings" }}
{{- $root := first . }}
{{- range $kind := list "ClusterRole" "Role" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  name: {{ index $ 1 }}
  {{- if eq $kind "Role" }}
  namespace: {{ $root.Release.Namespace | quote }}
  {{- end }}
  labels:
    {{- include "narwhal.labels" $root | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ index $ 1 }}}
subjects:
  - {kind: ServiceAccount, name: {{ last $ | quote }}, namespace: {{ $root.Release.Namespace | quote }}}
{{- end }}
{{- end -}}

apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: narwhal-scheduler
  labels:
    {{- include "narwhal.labels" . | nindent 4 }}
rules:
  # It creates placeholders, and deletes them and the pods that it evicts. It
  # patches the binding record and activeDeadlineSeconds.
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [""]
    resources: [pods/binding, events]
    verbs: [create]
  - apiGroups: [""]
    resources: [pods/status, pods/resize]
    verbs: [patch]
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get, list, watch]
  - apiGroups: [scheduling.k8s.io]
    resources: [priorityclasses]
    verbs: [get, list, watch]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [persistentvolumes, persistentvolumeclaims]
    verbs: [list, watch, update]
  - apiGroups: [storage.k8s.io]
    resources: [storageclasses, csinodes, csidrivers, csistoragecapacities, volumeattachments]
    verbs: [list, watch]
  # A pod that asks for an extended resource may need a claim made for it.
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims]
    verbs: [get, list, watch, create, update, delete]
  - apiGroups: [resource.k8s.io]
    resources: [resourceclaims/status, resourceclaims/binding]
    verbs: [update, patch]
  - apiGroups: [resource.k8s.io]
    resources: [resourceslices, deviceclasses, devicetaintrules]
    verbs: [list, watch]
  - apiGroups: [scheduling.k8s.io, scheduling.volcano.sh, scheduling.x-k8s.io]
    resources: [podgroups]
    verbs: [list, watch]
  - apiGroups: [scheduling.k8s.io, scheduling.volcano.sh]
    resources: [podgroups/status]
    verbs: [patch]
  - apiGroups: [scheduling.volcano.sh]
    resources: [podgroups]
    verbs: [patch]
  # For the tokens of the REST API's callers.
  - apiGroups: [authentication.k8s.io]
    resources: [tokenreviews]
    verbs: [create]
  - apiGroups: [authorization.k8s.io]
    resources: [subjectaccessreviews]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "narwhal.metadata" (list . "narwhal-scheduler") | nindent 2 }}
rules:
  # The policy narwhal-scheduler-records limits its writes to the saved queue file and the usage records.
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get, list, watch, create, update, delete]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [narwhal-last-good-queues]
    verbs: [update]
  - apiGroups: [""]
    resources: [serviceaccounts/token]
    resourceNames: [narwhal-reader]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [narwhal-scheduler]
    verbs: [get, update]
{{- include "narwhal.bindings" (list . "narwhal-scheduler" .Values.serviceAccount) }}

{{- if .Values.embedAdmissionController }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: narwhal-admission
  labels:
    {{- include "narwhal.labels" . | nindent 4 }}
rules:
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
    verbs: [create]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations]
    resourceNames: [yunikorn-admission-controller-mutations]
    verbs: [get, list, watch, update]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingwebhookconfigurations]
    resourceNames: [yunikorn-admission-controller-validations]
    verbs: [get, list, watch, update]
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [get, list, watch]
  - apiGroups: [scheduling.k8s.io]
    resources: [priorityclasses]
    verbs: [get, list, watch]
  {{- range .Values.admissionController.workloadKinds }}
  {{- $kind := splitn "." 2 . }}
  - apiGroups: [{{ quote $kind._1 }}]
    resources: [{{ quote $kind._0 }}]
    verbs: [get]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "narwhal.metadata" (list . "narwhal-admission") | nindent 2 }}
rules:
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [yunikorn-defaults, yunikorn-configs]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [admission-controller-secrets]
    verbs: [get, list, watch, update]
{{- include "narwhal.bindings" (list . "narwhal-admission" .Values.admissionController.serviceAccount) }}
{{- end }}
