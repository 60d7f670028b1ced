# A cluster as KubeRay creates it with gang scheduling on. Every pod lists all
# groups, and all exist at once, so they bind without placeholders.
apiVersion: v1
kind: List
items:
  - apiVersion: v1
    kind: Pod
    metadata:
      name: tune-head
      labels: {applicationId: ray-tune, ray.io/cluster: tune, ray.io/node-type: head}
      annotations:
        yunikorn.apache.org/task-group-name: headgroup
        yunikorn.apache.org/task-groups: &groups |
          [{"name": "headgroup", "minMember": 1, "minResource": {"cpu": "1", "memory": "2Gi"}},
           {"name": "workers", "minMember": 2, "minResource": {"cpu": "2", "memory": "4Gi"}}]
    spec:
      containers:
        - name: ray-head
          image: busybox
          command: [sleep, "600"]
          resources:
            requests: {cpu: 1, memory: 2Gi}
  - apiVersion: v1
    kind: Pod
    metadata:
      name: tune-worker-0
      labels: &labels {applicationId: ray-tune, ray.io/cluster: tune, ray.io/node-type: worker}
      annotations: &annotations
        yunikorn.apache.org/task-group-name: workers
        yunikorn.apache.org/task-groups: *groups
    spec: &worker
      containers:
        - name: ray-worker
          image: busybox
          command: [sleep, "600"]
          resources:
            requests: {cpu: 2, memory: 4Gi}
  - apiVersion: v1
    kind: Pod
    metadata: {name: tune-worker-1, labels: *labels, annotations: *annotations}
    spec: *worker
