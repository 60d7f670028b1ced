# A driver as the Spark operator creates it. Only the driver lists the groups,
# and it creates its executors once it runs, so placeholders hold their room.
apiVersion: v1
kind: Pod
metadata:
  name: etl-driver
  labels:
    spark-app-selector: spark-etl
    spark-role: driver
  annotations:
    yunikorn.apache.org/task-group-name: spark-driver
    yunikorn.apache.org/task-groups: |
      [{"name": "spark-driver", "minMember": 1, "minResource": {"cpu": "1", "memory": "1408Mi"}},
       {"name": "spark-executor", "minMember": 2, "minResource": {"cpu": "2", "memory": "4505Mi"}}]
spec:
  restartPolicy: Never
  containers:
    - name: spark-kubernetes-driver
      image: busybox
      command: [sleep, "600"]
      resources:
        requests: {cpu: 1, memory: 1408Mi}
