# Needs Kubeflow Trainer, JobSet's operator and coscheduling's CRD.
apiVersion: trainer.kubeflow.org/v1alpha1
kind: TrainingRuntime
metadata:
  name: together
spec:
  mlPolicy:
    torch: {}
  podGroupPolicy:
    coscheduling: {}
  template:
    spec:
      replicatedJobs:
        - name: node
          template:
            metadata:
              labels: {trainer.kubeflow.org/trainjob-ancestor-step: trainer}
            spec:
              template:
                spec:
                  containers:
                    - name: node
                      image: busybox
                      command: [sleep, "60"]
                      resources:
                        requests: {cpu: 1}
---
apiVersion: trainer.kubeflow.org/v1alpha1
kind: TrainJob
metadata:
  name: finetune
spec:
  runtimeRef: {kind: TrainingRuntime, name: together}
  trainer:
    numNodes: 3
