# A PodGroup of the coscheduling plugin. The cluster needs only its CRD.
apiVersion: scheduling.x-k8s.io/v1alpha1
kind: PodGroup
metadata:
  name: cosched
spec:
  minMember: 3
---
apiVersion: batch/v1
kind: Job
metadata:
  name: cosched
spec:
  parallelism: 3
  completions: 3
  template:
    metadata:
      labels:
        scheduling.x-k8s.io/pod-group: cosched
    spec:
      restartPolicy: Never
      containers:
        - name: main
          image: busybox
          command: [sleep, "60"]
          resources:
            requests: {cpu: 500m}
