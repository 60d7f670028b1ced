{{- /*
The admission controller makes its policies the dependents of this role. Hooks
run only at an uninstall, but Helm deletes the role at a rollback too, and with it
the right to make them again.
*/}}
{{- if .Values.embedAdmissionController }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: narwhal-admission-policies
  labels:
    {{- include "narwhal.labels" . | nindent 4 }}
rules:
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [clusterroles]
    resourceNames: [narwhal-admission-policies]
    verbs: [get]
  {{- range $name, $resources := dict
      "narwhal-identity" (list "validatingadmissionpolicies" "validatingadmissionpolicybindings")
      "narwhal-routing" (list "mutatingadmissionpolicies" "mutatingadmissionpolicybindings")
      "narwhal-operators" (list "validatingwebhookconfigurations") }}
  - apiGroups: [admissionregistration.k8s.io]
    resources: {{ toJson $resources }}
    verbs: [create]
  - apiGroups: [admissionregistration.k8s.io]
    resources: {{ toJson $resources }}
    resourceNames: [{{ $name }}]
    verbs: [get, list, watch, update, delete]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: narwhal-admission-policies
  labels:
    {{- include "narwhal.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: narwhal-admission-policies}
subjects:
  - {kind: ServiceAccount, name: {{ quote .Values.admissionController.serviceAccount }}, namespace: {{ quote .Release.Namespace }}}
{{- end }}
