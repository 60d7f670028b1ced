# A values file of YuniKorn's chart works as it is, less its image. Unknown keys
# are ignored. docs/install.md describes every value.

# One image serves both Deployments.
image:
  repository: narwhal
  tag: "" # the chart's appVersion
  pullPolicy: Always
imagePullSecrets: [] # names of Secrets

# Entries of the ConfigMap yunikorn-defaults: settings, and queues.yaml.
yunikornDefaults: {}

# The PriorityClass narwhal-critical, for a Deployment without a priorityClassName.
priorityClass:
  enabled: true

# The scheduler. Replicas beyond the first stand by.
replicaCount: 1
serviceAccount: yunikorn-admin
hostNetwork: false
priorityClassName: ""
nodeSelector: {}
affinity: {}
tolerations: []
topologySpreadConstraints: [] # empty: prefer different nodes and zones
podLabels: {}
podAnnotations: {}
resources:
  requests: {cpu: 200m, memory: 1Gi}
  limits: {cpu: 4, memory: 2Gi}
goMemoryLimitPercentage: 80
goGC: 100
extraEnv: []
extraVolumes: []
extraVolumeMounts: []

service:
  type: ClusterIP
  port: 9080
  portWeb: 9889

rest:
  open: false # show users, applications and pods to callers without a token
  authenticate: false # require a token for metrics and the queues' totals too
  tls:
    enabled: false
    secretName: "" # a kubernetes.io/tls Secret; empty: from cert-manager

enableWebService: true
ingress:
  enabled: false
  ingressClassName: ""
  annotations: {}
  hosts:
    - host: chart-example.local
      paths: []
  pathType: Prefix
  tls: []

embedAdmissionController: true
admissionController:
  replicaCount: 1
  serviceAccount: yunikorn-admission-controller
  hostNetwork: true
  # With hostNetwork, whether a rollout starts the new pod first, on another node.
  # null: if the cluster has a second node for it.
  surge: null
  # Custom resources to stamp with their creator, such as rayjobs.ray.io.
  workloadKinds: []
  priorityClassName: ""
  nodeSelector: {}
  affinity: {}
  tolerations: []
  topologySpreadConstraints: []
  podLabels: {}
  podAnnotations: {}
  resources:
    requests: {cpu: 100m, memory: 500Mi}
    limits: {cpu: 500m, memory: 500Mi}
  goMemoryLimitPercentage: 60
  goGC: 100
  extraEnv: []
  extraVolumes: []
  extraVolumeMounts: []
  service:
    type: ClusterIP

# Each key replaces the same key of a default that is non-root, read-only and
# without capabilities.
podSecurityContext: {}
schedulerSecurityContext: {}
admissionPodSecurityContext: {}
admissionContainerSecurityContext: {}

# Certificates from cert-manager, for the webhook and for rest.tls.
certManager:
  enabled: false
  issuerRef: {} # empty: the chart makes a CA

# The first two need the Prometheus Operator, the third Grafana's sidecar.
serviceMonitor:
  enabled: false
  labels: {}
  interval: 30s
  tlsConfig: {} # for rest.tls; empty: trust ca.crt of its Secret
prometheusRule:
  enabled: false
  labels: {}
grafanaDashboard:
  enabled: false
  labels: {}
