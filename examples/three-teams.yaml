# Three teams share two GPU models. No pod names a model: each takes one for
# which its queue has quota, and prefers one that is guaranteed to it.
apiVersion: v1
kind: ConfigMap
metadata:
  name: yunikorn-configs
  namespace: yunikorn
data:
  queues.yaml: |
    partitions:
      - name: default
        queues:
          - name: root
            submitacl: "*"
            properties:
              pool.label: gpu-type
              usage.halflife: 168h
            queues:
              - name: research
                resources:
                  guaranteed: {nvidia.com/gpu@h100: 4}
                properties:
                  weight: "3"
                  application.sort.policy: users
                  preemption.within: priority
                  preemption.minruntime: 10m
              - name: serving
                resources:
                  guaranteed: {nvidia.com/gpu@h100: 2}
                  max: {nvidia.com/gpu@h100: 2, nvidia.com/gpu@a100: 0}
                properties:
                  preemption.reclaim: any
                  preemption.delay: 5s
              - name: students
                resources:
                  max: {nvidia.com/gpu@h100: 0, nvidia.com/gpu: 3}
---
apiVersion: v1
kind: Node
metadata:
  name: h100
  labels: {gpu-type: h100}
status:
  capacity: {cpu: "64", memory: 512Gi, pods: "110", nvidia.com/gpu: "8"}
---
apiVersion: v1
kind: Node
metadata:
  name: a100
  labels: {gpu-type: a100}
status:
  capacity: {cpu: "64", memory: 512Gi, pods: "110", nvidia.com/gpu: "8"}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: research
  namespace: default
spec:
  completions: 4
  parallelism: 4
  template:
    metadata:
      labels: {yunikorn.apache.org/queue: root.research, yunikorn.apache.org/app-id: research}
    spec:
      restartPolicy: Never
      containers:
        - name: main
          image: busybox:1.37
          command: [sleep, "3600"]
          resources:
            limits: {nvidia.com/gpu: 1}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: serving
  namespace: default
spec:
  completions: 3
  parallelism: 3
  template:
    metadata:
      labels: {yunikorn.apache.org/queue: root.serving, yunikorn.apache.org/app-id: serving}
    spec:
      restartPolicy: Never
      containers:
        - name: main
          image: busybox:1.37
          command: [sleep, "3600"]
          resources:
            limits: {nvidia.com/gpu: 1}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: students
  namespace: default
spec:
  completions: 4
  parallelism: 4
  template:
    metadata:
      labels: {yunikorn.apache.org/queue: root.students, yunikorn.apache.org/app-id: students}
    spec:
      restartPolicy: Never
      containers:
        - name: main
          image: busybox:1.37
          command: [sleep, "3600"]
          resources:
            limits: {nvidia.com/gpu: 1}
