# Every way for a workload to end up with pods, or without.
{apiVersion: v1, kind: Node, metadata: {name: own}, status: {capacity: {cpu: 2, memory: 4Gi}}}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: yunikorn-configs, namespace: yunikorn}
data:
  queues.yaml: |
    partitions:
      - name: default
        placementrules: [{name: provided}]
        queues: [{name: root, submitacl: "*", queues: [{name: work}]}]
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: ordered}
spec:
  replicas: 4
  selector: {matchLabels: {app: ordered}}
  template:
    metadata: {labels: {app: ordered, queue: root.work}}
    spec: {containers: [{name: c, image: i, resources: {requests: {cpu: 1}}}]}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: agent}
spec:
  selector: {matchLabels: {app: agent}}
  template:
    metadata: {labels: {app: agent, queue: root.work}}
    spec: {containers: [{name: c, image: i}]}
---
apiVersion: apps/v1
kind: ReplicaSet
metadata: {name: lost}
spec:
  selector: {matchLabels: {app: lost}}
  template:
    metadata: {labels: {app: lost, applicationId: lost, queue: root.missing}}
    spec: {containers: [{name: c, image: i}]}
---
apiVersion: batch/v1
kind: Job
metadata: {name: astray}
spec:
  parallelism: 12
  backoffLimit: 100
  template:
    metadata: {labels: {queue: root.missing}}
    spec: {restartPolicy: Never, containers: [{name: c, image: i}]}
---
apiVersion: batch/v1
kind: Job
metadata: {name: quick}
spec:
  template:
    metadata: {labels: {queue: root.work}}
    spec: {restartPolicy: Never, containers: [{name: c, image: i, command: [sleep, "0"]}]}
---
apiVersion: batch/v1
kind: Job
metadata: {name: refused}
spec:
  template:
    spec: {restartPolicy: Never, serviceAccountName: absent, containers: [{name: c, image: i}]}
---
apiVersion: batch/v1
kind: CronJob
metadata: {name: nightly}
spec:
  schedule: 0 3 29 2 *
  jobTemplate: {spec: {template: {spec: {restartPolicy: Never, containers: [{name: c, image: i}]}}}}
---
{apiVersion: v1, kind: Pod, metadata: {name: gated}, spec: {schedulingGates: [{name: later}], containers: [{name: c, image: i}]}}
---
{apiVersion: v1, kind: Pod, metadata: {name: system, namespace: kube-system}, spec: {containers: [{name: c, image: i}]}}
