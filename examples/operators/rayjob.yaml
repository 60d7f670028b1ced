# Needs KubeRay's operator, started with --batch-scheduler=yunikorn or volcano.
# A RayCluster takes the same label.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: tune
  labels:
    ray.io/gang-scheduling-enabled: "true"
spec:
  entrypoint: sleep 60
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    headGroupSpec:
      template: &template
        spec:
          containers:
            - name: ray
              image: rayproject/ray:2.46.0
              resources:
                requests: {cpu: 1, memory: 2Gi}
    workerGroupSpecs:
      - groupName: workers
        replicas: 2
        minReplicas: 2 # the number that the task group needs
        maxReplicas: 2
        template: *template
