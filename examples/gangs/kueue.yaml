# A pod group as Kueue leaves it once it has admitted the pods and lifted their gates.
apiVersion: v1
kind: List
items:
  - apiVersion: v1
    kind: Pod
    metadata:
      name: pair-0
      labels: &labels {kueue.x-k8s.io/pod-group-name: pair}
      annotations: &annotations {kueue.x-k8s.io/pod-group-total-count: "2"}
    spec: &spec
      restartPolicy: Never
      containers:
        - name: main
          image: busybox
          command: [sleep, "60"]
          resources:
            requests: {cpu: 500m}
  - apiVersion: v1
    kind: Pod
    metadata: {name: pair-1, labels: *labels, annotations: *annotations}
    spec: *spec
