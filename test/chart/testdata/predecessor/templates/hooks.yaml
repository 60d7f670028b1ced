{{- range list "yunikorn-admin" "yunikorn-admission-controller" }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ . }}
  annotations: {helm.sh/hook: pre-install}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: yunikorn-admission-controller-cluster-role
  annotations: {helm.sh/hook: "pre-install,pre-upgrade"}
rules:
  - {apiGroups: [admissionregistration.k8s.io], resources: ["*"], verbs: ["*"]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: yunikorn-admission-controller-cluster-rbac
  annotations: {helm.sh/hook: "pre-install,pre-upgrade"}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: yunikorn-admission-controller-cluster-role}
subjects: [{kind: ServiceAccount, name: yunikorn-admission-controller, namespace: {{ .Release.Namespace }}}]
{{- range list "ClusterRole" "Role" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ . }}
metadata:
  name: yunikorn-scheduler
  annotations: {helm.sh/hook: "pre-install,pre-upgrade"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ . }}Binding
metadata:
  name: yunikorn-rbac
  annotations: {helm.sh/hook: "pre-install,pre-upgrade"}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ . }}, name: yunikorn-scheduler}
subjects: [{kind: ServiceAccount, name: yunikorn-admin, namespace: {{ $.Release.Namespace }}}]
{{- end }}
{{- range list "kube-scheduler" "volume-scheduler" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: yunikorn-rbac-{{ . }}
  annotations: {helm.sh/hook: "pre-install,pre-upgrade"}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:{{ . }}"}
subjects: [{kind: ServiceAccount, name: yunikorn-admin, namespace: {{ $.Release.Namespace }}}]
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: yunikorn-admission-controller-role
  annotations: {helm.sh/hook: "pre-install,pre-upgrade"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: yunikorn-admission-controller-rbac
  annotations: {helm.sh/hook: "pre-install,pre-upgrade"}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: yunikorn-admission-controller-role}
subjects: [{kind: ServiceAccount, name: yunikorn-admission-controller, namespace: {{ .Release.Namespace }}}]
