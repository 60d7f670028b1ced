apiVersion: v1
kind: Pod
metadata:
  name: task0
  labels: {queue: root.default}
spec:
  containers:
    - name: sleep
      image: alpine
      command: [sleep, "30"]
      resources:
        requests: {cpu: 100m, memory: 500M}
