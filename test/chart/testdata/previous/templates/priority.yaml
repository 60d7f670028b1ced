{{- /*
Not system-cluster-critical: some clusters, such as GKE's, keep that class to
kube-system by a quota, and would create neither Deployment's pods.
*/}}
{{- $wanted := or (not .Values.priorityClassName) (and .Values.embedAdmissionController (not .Values.admissionController.priorityClassName)) }}
{{- with and $wanted (include "narwhal.priorityClass" .) }}
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: {{ . }}
  labels:
    {{- include "narwhal.labels" $ | nindent 4 }}
description: For Narwhal's own pods, without which no other pod is scheduled.
value: 1000000000 # the most that a class other than the system's may have
{{- end }}
