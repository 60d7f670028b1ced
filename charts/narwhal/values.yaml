# A values file for YuniKorn's chart works unchanged, except for its image. Unknown
# keys are ignored. docs/install.md describes every value.

# Both Deployments use this image.
image:
  repository: narwhal
  tag: "" # empty: the chart's appVersion
  pullPolicy: IfNotPresent
imagePullSecrets: [] # names of Secrets

# Entries of the ConfigMap yunikorn-defaults: settings, and queues.yaml.
yunikornDefaults: {}

# Creates the PriorityClass narwhal-critical-nonpreempting, which a Deployment uses
# if its priorityClassName is empty.
priorityClass:
  enabled: true

# Scheduler settings. One replica is the leader, and the others are standbys.
replicaCount: null # null: 2 if the cluster has a second eligible node, else 1
# Whether a second node is available, so that a single-replica rollout can start the
# new pod before it stops the old one. null: detected from the cluster's nodes.
surge: null
serviceAccount: yunikorn-admin
hostNetwork: false
priorityClassName: ""
nodeSelector: {}
affinity: {}
tolerations: [] # not-ready and unreachable are tolerated for 30 s, unless listed here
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
  open: false # show queues, users, applications and pods to callers without a token
  authenticate: false # require a token for metrics too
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
  replicaCount: null
  surge: null
  serviceAccount: yunikorn-admission-controller
  # true if the API server cannot reach pod addresses.
  # null: false in a new install; an upgrade keeps the installed value.
  hostNetwork: null
  # Custom resources, such as rayjobs.ray.io, that get an identity annotation with
  # their creator.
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

# Each key overrides the same key of the default security context, which runs as
# non-root with a read-only root filesystem and no capabilities.
podSecurityContext: {}
schedulerSecurityContext: {}
admissionPodSecurityContext: {}
admissionContainerSecurityContext: {}

# Certificates from cert-manager, for the webhook and for rest.tls.
certManager:
  enabled: false
  issuerRef: {} # empty: the chart creates a self-signed CA

# serviceMonitor and prometheusRule require the Prometheus Operator.
# grafanaDashboard requires Grafana's dashboard sidecar.
serviceMonitor:
  enabled: false
  labels: {}
  interval: 30s
  # The path of a token file in Prometheus's pod. Without rest.tls, the token's audience
  # must be narwhal. Empty: no token, or Prometheus's ServiceAccount token if
  # rest.authenticate is set.
  bearerTokenFile: ""
  tlsConfig: {} # for rest.tls; empty: trust ca.crt in the TLS Secret
prometheusRule:
  enabled: false
  labels: {}
grafanaDashboard:
  enabled: false
  labels: {}
