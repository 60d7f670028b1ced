{{- /*
The admission controller sets this ClusterRole as the owner of its policies, so they are
garbage-collected with it. Delete hooks run only at an uninstall, whereas Helm also
deletes this role at a rollback, which additionally revokes the permission to recreate
the policies.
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
