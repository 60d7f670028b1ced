# A Volcano PodGroup. The cluster needs its CRD, but none of Volcano's programs.
apiVersion: scheduling.volcano.sh/v1beta1
kind: PodGroup
metadata:
  name: volcano
spec:
  minMember: 3
---
apiVersion: batch/v1
kind: Job
metadata:
  name: volcano
spec:
  parallelism: 3
  completions: 3
  template:
    metadata:
      annotations:
        scheduling.k8s.io/group-name: volcano
    spec:
      restartPolicy: Never
      containers:
        - name: main
          image: busybox
          command: [sleep, "60"]
          resources:
            requests: {cpu: 500m}
