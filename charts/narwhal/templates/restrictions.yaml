{{- /*
Renders a ValidatingAdmissionPolicy and its binding, for a restriction of the chart's
Roles that RBAC cannot express. The argument is a dict with root, name, resourceRule,
matchCondition and validation.
*/}}
{{- define "narwhal.restriction" }}
{{- /* Omit the label app, which selects the policies that the admission controller owns. */}}
{{- $labels := omit (include "narwhal.labels" .root | fromYaml) "app" }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ .name }}
  labels: {{ toJson $labels }}
spec:
  failurePolicy: Fail
  matchConstraints:
    matchPolicy: Equivalent
    objectSelector: {}
    namespaceSelector:
      matchLabels: {kubernetes.io/metadata.name: {{ quote .root.Release.Namespace }}}
    resourceRules:
      - {{ merge .resourceRule (dict "apiGroups" (list "") "apiVersions" (list "v1") "scope" "Namespaced") | toJson }}
  matchConditions:
    - {{ toJson .matchCondition }}
  validations:
    - {{ merge .validation (dict "reason" "Forbidden") | toJson }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ .name }}
  labels: {{ toJson $labels }}
spec:
  policyName: {{ .name }}
  validationActions: [Deny]
{{- end }}

{{- define "narwhal.recordRestriction" -}}
name: narwhal-scheduler-records
resourceRule: {resources: [configmaps], operations: [CREATE, UPDATE, DELETE]}
matchCondition:
  name: is-scheduler
  expression: request.userInfo.username == "system:serviceaccount:{{ .Release.Namespace }}:{{ .Values.serviceAccount }}"
validation:
  expression: >-
    [(request.operation == "DELETE" ? oldObject : object).metadata.name].all(name,
    name == "narwhal-last-good-queues" || name.startsWith("narwhal-usage-"))
  message: the scheduler's ServiceAccount may write only the ConfigMaps narwhal-last-good-queues and narwhal-usage-*
{{- end }}

{{- define "narwhal.tokenRestriction" -}}
name: narwhal-reader-tokens
resourceRule: {resources: [serviceaccounts/token], resourceNames: [narwhal-reader], operations: [CREATE]}
# Kubelets and users who may create tokens for every ServiceAccount in the namespace
# are exempt, because this token grants them no additional access.
matchCondition:
  name: is-unprivileged
  expression: >-
    !("system:nodes" in request.userInfo.groups) &&
    !authorizer.group("").resource("serviceaccounts").subresource("token").namespace(request.namespace).check("create").allowed()
validation:
  expression: >-
    has(object.spec.audiences) && object.spec.audiences == ["narwhal"] && object.spec.expirationSeconds <= 3600
  message: a token of narwhal-reader needs --audience narwhal, no other audience, and a --duration of at most 1h
{{- end }}

{{- if semverCompare ">=1.30-0" .Capabilities.KubeVersion.Version }}
{{- range list "narwhal.recordRestriction" "narwhal.tokenRestriction" }}
{{- include "narwhal.restriction" (set (include . $ | fromYaml) "root" $) }}
{{- end }}
{{- end }}
