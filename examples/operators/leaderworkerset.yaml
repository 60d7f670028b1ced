# Needs LeaderWorkerSet's operator. Each of the two groups is a gang of three.
apiVersion: leaderworkerset.x-k8s.io/v1
kind: LeaderWorkerSet
metadata:
  name: llm
spec:
  replicas: 2
  leaderWorkerTemplate:
    size: 3
    workerTemplate:
      spec:
        containers:
          - name: main
            image: busybox
            command: [sleep, infinity]
            resources:
              requests: {cpu: 2}
