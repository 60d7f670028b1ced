# Needs JobSet's operator. min-members is the total over the Jobs that start together.
apiVersion: jobset.x-k8s.io/v1alpha2
kind: JobSet
metadata:
  name: set
spec:
  replicatedJobs:
    - name: workers
      replicas: 2
      template:
        spec:
          parallelism: 2
          completions: 2
          template:
            metadata:
              annotations:
                scheduling.narwhal/min-members: "4"
            spec:
              restartPolicy: Never
              containers:
                - name: main
                  image: busybox
                  command: [sleep, "60"]
                  resources:
                    requests: {cpu: 1}
