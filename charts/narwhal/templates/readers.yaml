{{- /* RBAC objects for read access to users, applications and pods. See docs/security.md. */ -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "narwhal.metadata" (list . "narwhal-reader") | nindent 2 }}
automountServiceAccountToken: false
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "narwhal.metadata" (list . "narwhal-user") | nindent 2 }}
rules:
  - apiGroups: [""]
    resources: [services/proxy]
    resourceNames: ["yunikorn-service:yunikorn-core", "https:yunikorn-service:yunikorn-core"]
    verbs: [get, create]
  - apiGroups: [""]
    resources: [serviceaccounts/token]
    resourceNames: [narwhal-reader]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: narwhal-reader
  labels:
    {{- include "narwhal.labels" . | nindent 4 }}
rules:
  - nonResourceURLs: [/ws/v1/*, /metrics]
    verbs: [get]
  - nonResourceURLs: [/ws/v1/validate-conf, /ws/v1/api/v1/plan]
    verbs: [post]
