# Needs Kubeflow's training operator, started with --gang-scheduler-name=yunikorn
# or volcano, and the CRD of the PodGroup that it then makes.
apiVersion: kubeflow.org/v1
kind: PyTorchJob
metadata:
  name: mnist
spec:
  pytorchReplicaSpecs:
    Master:
      replicas: 1
      template: &template
        spec:
          containers:
            - name: pytorch
              image: busybox
              command: [sleep, "60"]
              resources:
                requests: {cpu: 1}
    Worker:
      replicas: 2
      template: *template
