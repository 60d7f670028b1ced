# Two teams share a cluster of 24 CPUs. Each is guaranteed a part of it and may
# borrow up to a maximum. No workload names a scheduler or a queue: the webhook
# hands the pods to Narwhal, and a placement rule maps namespaces to queues.
apiVersion: v1
kind: ConfigMap
metadata:
  name: yunikorn-configs
  namespace: yunikorn
data:
  queues.yaml: |
    partitions:
      - name: default
        placementrules:
          - name: tag
            value: namespace
            create: true
        queues:
          - name: root
            submitacl: "*"
            queues:
              - name: analytics
                resources:
                  guaranteed: {vcore: 12}
                  max: {vcore: 20}
              - name: research
                resources:
                  guaranteed: {vcore: 8}
                  max: {vcore: 12}
---
apiVersion: v1
kind: Namespace
metadata:
  name: analytics
---
apiVersion: v1
kind: Namespace
metadata:
  name: research
---
# Both replicas start.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: reports
  namespace: analytics
spec:
  replicas: 2
  selector:
    matchLabels: {app: reports}
  template:
    metadata:
      labels: {app: reports}
    spec:
      containers:
        - name: reports
          image: busybox:1.37
          command: [sleep, infinity]
          resources:
            requests: {cpu: 2, memory: 4Gi}
---
# Three pods fill the queue's maximum. The fourth starts when one finishes.
apiVersion: batch/v1
kind: Job
metadata:
  name: train
  namespace: research
spec:
  completions: 4
  parallelism: 4
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: train
          image: busybox:1.37
          command: [sleep, "900"]
          resources:
            requests: {cpu: 4, memory: 8Gi}
---
# The queue has room for this pod, but no node has the label it asks for.
apiVersion: v1
kind: Pod
metadata:
  name: backfill
  namespace: analytics
spec:
  restartPolicy: Never
  nodeSelector: {disk: ssd}
  containers:
    - name: backfill
      image: busybox:1.37
      command: [sleep, "60"]
      resources:
        requests: {cpu: 1, memory: 2Gi}
