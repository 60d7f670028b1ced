# Kubernetes' own PodGroup. The cluster needs the feature gate GenericWorkload,
# and scheduling.k8s.io/v1beta1 in --runtime-config. The sandbox has both.
apiVersion: scheduling.k8s.io/v1beta1
kind: PodGroup
metadata:
  name: native
spec:
  schedulingPolicy:
    gang: {minCount: 3}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: native
spec:
  parallelism: 3
  completions: 3
  template:
    spec:
      schedulingGroup: {podGroupName: native}
      restartPolicy: Never
      containers:
        - name: main
          image: busybox
          command: [sleep, "60"]
          resources:
            requests: {cpu: 500m}
