# The executors of spark-driver.yaml. Each takes over a placeholder's room.
apiVersion: batch/v1
kind: Job
metadata:
  name: etl-exec
spec:
  parallelism: 2
  completions: 2
  template:
    metadata:
      labels:
        spark-app-selector: spark-etl
        spark-role: executor
      annotations:
        yunikorn.apache.org/task-group-name: spark-executor
    spec:
      restartPolicy: Never
      containers:
        - name: spark-kubernetes-executor
          image: busybox
          command: [sleep, "600"]
          resources:
            requests: {cpu: 2, memory: 4505Mi}
