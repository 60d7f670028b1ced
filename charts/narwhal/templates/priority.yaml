{{- /*
The chart does not use system-cluster-critical, because that class preempts other pods
and some clusters, such as GKE, restrict it to kube-system with a quota. kube-scheduler
preempts as soon as a new pod does not fit, even while the pod that it replaces is
terminating.
*/}}
{{- $isUsed := or (not .Values.priorityClassName) (and .Values.embedAdmissionController (not .Values.admissionController.priorityClassName)) }}
{{- with and $isUsed (include "narwhal.priorityClass" .) }}
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: {{ . }}
  labels:
    {{- include "narwhal.labels" $ | nindent 4 }}
description: For Narwhal's own pods. They are scheduled first, and evict no other pod.
value: 1000000000 # the most that a class other than the system's may have
preemptionPolicy: Never
{{- end }}

{{- /*
An earlier chart's PriorityClass narwhal-critical preempts, and preemptionPolicy is
immutable. Helm deletes that class after the upgrade. If replicaCount increases, this
hook deletes it before the upgrade; otherwise the old ReplicaSet would create a pod with
that class.
*/}}
{{- $installed := lookup "scheduling.k8s.io/v1" "PriorityClass" "" "narwhal-critical" }}
{{- if eq (dig "metadata" "annotations" "meta.helm.sh/release-name" "" $installed) .Release.Name }}
{{- if or (include "narwhal.schedulerRollout" . | fromYaml).grows (include "narwhal.admissionRollout" . | fromYaml).grows }}
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: narwhal-critical
  annotations:
    helm.sh/hook: pre-upgrade
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
value: 0
{{- end }}
{{- end }}
