{{- /*
By default, all requests of a ServiceAccount outside kube-system form one flow in the
priority level workload-low, where Lease renewals are queued behind bind requests. These
FlowSchemas assign the priority levels that kube-scheduler uses.
*/}}
{{- define "narwhal.flowSchemaHeader" -}}
{{- $version := (first .).Capabilities.KubeVersion.Version -}}
apiVersion: flowcontrol.apiserver.k8s.io/{{ if semverCompare ">=1.29-0" $version }}v1{{ else if semverCompare ">=1.26-0" $version }}v1beta3{{ else }}v1beta2{{ end }}
kind: FlowSchema
metadata:
  name: {{ last . }}
  labels:
    {{- include "narwhal.labels" (first .) | nindent 4 }}
{{- end }}

{{- $namespace := quote .Release.Namespace }}
{{- include "narwhal.flowSchemaHeader" (list . "narwhal-leader-election") }}
spec:
  priorityLevelConfiguration: {name: leader-election}
  matchingPrecedence: 210
  distinguisherMethod: {type: ByUser}
  rules:
    - subjects:
        - {kind: ServiceAccount, serviceAccount: {namespace: {{ $namespace }}, name: {{ quote .Values.serviceAccount }}}}
      resourceRules:
        - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create, get, update], namespaces: [{{ $namespace }}]}
---
{{ include "narwhal.flowSchemaHeader" (list . "narwhal") }}
spec:
  priorityLevelConfiguration: {name: workload-high}
  matchingPrecedence: 810
  distinguisherMethod: {type: ByUser}
  rules:
    - subjects:
        {{- range include "narwhal.accounts" . | fromYamlArray }}
        - {kind: ServiceAccount, serviceAccount: {namespace: {{ $namespace }}, name: {{ quote . }}}}
        {{- end }}
      resourceRules:
        - {apiGroups: ["*"], resources: ["*"], verbs: ["*"], namespaces: ["*"], clusterScope: true}
      nonResourceRules:
        - {nonResourceURLs: ["*"], verbs: ["*"]}
