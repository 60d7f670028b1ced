# Each case renders the chart with its values. It expects either an error, or
# the given results for queries of the form "Kind/name JSONPath".
- name: the names, ports and resources are YuniKorn's
  expected:
    $scheduler .spec.selector.matchLabels: '{"app":"yunikorn","component":"yunikorn-scheduler","release":"batch"}'
    $admission .spec.selector.matchLabels: '{"app":"yunikorn","component":"yunikorn-admission-controller","release":"batch"}'
    $scheduler $container.name: yunikorn-scheduler-k8s
    $scheduler $container.ports[*]['name','containerPort']: http1 http2 9080 9889
    $scheduler $container.env[*].name: NAMESPACE GOMEMLIMIT GOGC POD_IP
    $scheduler $container.env[*].value: 1717986919 100
    $scheduler $pod['serviceAccountName','hostNetwork']: yunikorn-admin
    $admission $container.env[*].value: 314572800 100
    $admission $pod['serviceAccountName','hostNetwork','dnsPolicy']: yunikorn-admission-controller
    $scheduler $container.args[*]: scheduler --local-listen=127.0.0.1:9890
    Secret/admission-controller-secrets .data: ""
    ConfigMap/yunikorn-defaults .metadata.annotations: '{"helm.sh/resource-policy":"keep"}'
    ConfigMap/yunikorn-defaults .data: "{}"
    Ingress/yunikorn-ingress .kind: absent
- name: without a visible cluster there are two replicas, replaced one by one
  expected:
    $scheduler .spec.replicas: "2"
    $admission .spec.replicas: "2"
    $scheduler .spec.strategy.rollingUpdate: '{"maxSurge":0,"maxUnavailable":1}'
    $admission .spec.strategy.rollingUpdate: '{"maxSurge":0,"maxUnavailable":1}'
    $admission $container.args[*]: admission --shutdown-delay=5s
- name: a pod is replaced 30 s after its node is lost, without a registry, and its probes allow a slow response
  expected:
    $scheduler $pod.tolerations[*]['key','tolerationSeconds']: node.kubernetes.io/not-ready node.kubernetes.io/unreachable 30 30
    $admission $pod.tolerations[*].tolerationSeconds: 30 30
    $scheduler $container.imagePullPolicy: IfNotPresent
    $admission $container['startupProbe','readinessProbe'].timeoutSeconds: 10 10
    $scheduler $container.startupProbe.timeoutSeconds: "15"
- name: a listed toleration replaces the default for its taint
  values: "tolerations: [{key: node.kubernetes.io/unreachable, operator: Exists, effect: NoExecute, tolerationSeconds: 600}]"
  expected:
    $scheduler $pod.tolerations[*]['key','tolerationSeconds']: node.kubernetes.io/unreachable node.kubernetes.io/not-ready 600 30

- name: both Deployments have a high priority without a system class
  values: 'priorityClassName: ""'
  expected:
    PriorityClass/narwhal-critical-nonpreempting .value: "1000000000"
    $scheduler $pod.priorityClassName: narwhal-critical-nonpreempting
    $admission $pod.priorityClassName: narwhal-critical-nonpreempting
- name: the PriorityClass is used with values that predate it
  values: "priorityClass: null"
  expected: {PriorityClass/narwhal-critical-nonpreempting .kind: PriorityClass, $scheduler $pod.priorityClassName: narwhal-critical-nonpreempting}
- name: the PriorityClass can be disabled
  values: "priorityClass: {enabled: false}"
  expected: {PriorityClass/narwhal-critical-nonpreempting .kind: absent, $scheduler $pod.priorityClassName: ""}
- name: an unused PriorityClass is not created
  values: "{priorityClassName: high, admissionController: {priorityClassName: high}}"
  expected: {PriorityClass/narwhal-critical-nonpreempting .kind: absent, $admission $pod.priorityClassName: high}

- name: both Deployments use one image, and unknown or obsolete values are ignored
  values: |
    image: {repository: registry.example.com/yunikorn/narwhal, tag: 20260101, pullPolicy: Never}
    imagePullSecrets: [first, second]
    admissionController: {image: {repository: apache/yunikorn, tag: admission-1.9.0}, unknown: 1}
    web: {image: {tag: web-1.9.0}}
    fullnameOverride: other
  expected:
    $scheduler $container['image','imagePullPolicy']: registry.example.com/yunikorn/narwhal:20260101 Never
    $admission $container['image','imagePullPolicy']: registry.example.com/yunikorn/narwhal:20260101 Never
    $admission $pod.imagePullSecrets[*].name: first second
- {name: YuniKorn's repository is rejected, values: "image: {repository: apache/yunikorn}", error: --set image.repository=}
- {name: a mirror of YuniKorn's repository is rejected, values: "image: {repository: 'mirror:5000/yunikorn', tag: 1.9.0}", error: names a YuniKorn image}
- {name: YuniKorn's tag is rejected, values: "image: {tag: scheduler-1.9.0}", error: names a YuniKorn image}

- name: settings keep their text
  values: |
    yunikornDefaults: {big: 1048576, huge: 123456789012, half: 0.5, flag: true, empty: "", gone: null, lines: "a: \"b\"\n---\n\n"}
    admissionController: {processNamespaces: '^a\d$'}
  expected:
    ConfigMap/yunikorn-defaults .data: '{"admissionController.filtering.processNamespaces":"^a\\d$","big":"1048576","empty":"","flag":"true","half":"0.5","huge":"123456789012","lines":"a: \"b\"\n---\n\n"}'
- name: a deprecated value fills only a key that is not set
  values: |
    configuration: old
    placeHolderImage: pause
    operatorPlugins: ""
    admissionController: {bypassNamespaces: b, labelNamespaces: l, noLabelNamespaces: old}
    yunikornDefaults: {admissionController.filtering.noLabelNamespaces: ""}
  expected:
    ConfigMap/yunikorn-defaults .data: '{"admissionController.filtering.bypassNamespaces":"b","admissionController.filtering.labelNamespaces":"l","admissionController.filtering.noLabelNamespaces":"","queues.yaml":"old","service.placeholderImage":"pause"}'

- name: GOMEMLIMIT follows fractions and decimal units
  values: "{resources: {limits: {memory: 1.5Gi}}, goMemoryLimit: 1GiB, admissionController: {resources: {limits: {memory: 1G}}}}"
  expected: {"$scheduler $container.env[*].value": 1288490189 100, "$admission $container.env[*].value": 600000000 100}
- name: GOMEMLIMIT follows plain bytes, and is literal without a percentage
  values: "{resources: {limits: {memory: 2000000000}}, admissionController: {goMemoryLimitPercentage: 0, goMemoryLimit: 200MiB, goGC: off}}"
  expected: {"$scheduler $container.env[*].value": 1600000000 100, "$admission $container.env[*].value": 200MiB off}
- name: there is no GOMEMLIMIT without a limit
  values: "{resources: null, admissionController: {resources: {limits: {memory: null, ephemeral-storage: 1Gi}}}}"
  expected:
    $scheduler $container.env[*].name: NAMESPACE GOGC POD_IP
    $admission $container.resources.limits: '{"cpu":"500m"}'
- {name: a memory limit must be a quantity, values: "resources: {limits: {memory: 2GB}}", error: such as 500Mi}

- name: only the Service's ports change, and the Ingress uses them
  values: |
    service: {port: 8080, portWeb: "80"}
    ingress: {enabled: true, annotations: {size: 1000000}, hosts: [{host: "*.example.com", paths: [/a, /b]}, {host: bare.example.com}], tls: [{secretName: s, hosts: [h]}]}
  expected:
    Service/yunikorn-service .spec.ports[*]['port','targetPort']: 8080 80 http1 http2
    $scheduler $container.ports[*].containerPort: 9080 9889
    Ingress/yunikorn-ingress .spec.rules[*].http.paths[*].path: /a /b /
    Ingress/yunikorn-ingress .spec.rules[1].http.paths[0].backend.service: '{"name":"yunikorn-service","port":{"number":80}}'
    Ingress/yunikorn-ingress .metadata.annotations: '{"size":"1000000"}'
    Ingress/yunikorn-ingress .spec.tls: '[{"hosts":["h"],"secretName":"s"}]'
- name: the web UI and the admission controller can be disabled
  values: "{enableWebService: false, embedAdmissionController: false, ingress: {enabled: true}, prometheusRule: {enabled: true}}"
  expected:
    Service/yunikorn-service .spec.ports[*].name: yunikorn-core
    $scheduler $container.ports[*].name: http1
    Ingress/yunikorn-ingress .kind: absent
    $admission .kind: absent
    Secret/admission-controller-secrets .kind: absent
    ServiceAccount/yunikorn-admission-controller .kind: absent
    ClusterRole/narwhal-admission .kind: absent
    ClusterRole/narwhal-admission-policies .kind: absent
    PrometheusRule/narwhal .spec.groups[*].name: narwhal-scheduler

- name: multiple replicas get a PodDisruptionBudget and topology spread constraints
  values: "{replicaCount: 2, admissionController: {replicaCount: 0}}"
  expected:
    $scheduler .spec.replicas: "2"
    $admission .spec.replicas: "0"
    $scheduler $pod.topologySpreadConstraints[*].topologyKey: kubernetes.io/hostname topology.kubernetes.io/zone
    PodDisruptionBudget/yunikorn-scheduler .spec.maxUnavailable: "1"
- name: pod fields are copied, but labels cannot override the chart's
  values: |
    podLabels: {team: 7, component: other, app.kubernetes.io/name: yunikorn}
    priorityClassName: high
    tolerations: [{operator: Exists}]
    extraEnv: [{name: DISABLE_RESERVATION, value: "true"}]
    extraVolumes: [{name: ldap, secret: {secretName: ldap}}]
    extraVolumeMounts: [{name: ldap, mountPath: /run/secrets/ldap}]
    admissionController: {nodeSelector: {infra: true}, affinity: {nodeAffinity: {}}}
  expected:
    $scheduler .spec.template.metadata.labels: '{"app":"yunikorn","app.kubernetes.io/name":"narwhal","component":"yunikorn-scheduler","release":"batch","team":"7"}'
    $scheduler $pod['priorityClassName','tolerations','nodeSelector']: high [{"operator":"Exists"}]
    $scheduler $container.env[-1:].name: DISABLE_RESERVATION
    $scheduler $pod.volumes[*].name: ldap
    $scheduler $container.volumeMounts[*].name: ldap
    $admission $pod['priorityClassName','nodeSelector','affinity']: 'narwhal-critical-nonpreempting {"infra":"true"} {"nodeAffinity":{}}'
- name: a security context changes only the keys that it sets
  values: "{schedulerSecurityContext: {readOnlyRootFilesystem: false}, admissionPodSecurityContext: {runAsUser: 0}}"
  expected:
    $scheduler $container.securityContext: '{"allowPrivilegeEscalation":false,"capabilities":{"drop":["ALL"]},"readOnlyRootFilesystem":false}'
    $scheduler $pod.securityContext.runAsNonRoot: "true"
    $admission $container.securityContext.readOnlyRootFilesystem: "true"
    $admission $pod.securityContext['runAsUser','runAsNonRoot']: 0 false

- name: rest.open enables unauthenticated access
  values: "{rest: {open: true}, hostNetwork: true}"
  expected: {"$scheduler $container.args[*]": scheduler --open-api}
- {name: rest.open and rest.authenticate are mutually exclusive, values: "rest: {open: true, authenticate: true}", error: set at most one}
- name: without a second node the old webhook pod stops first, with no shutdown delay
  values: "admissionController: {surge: false}"
  expected: {$admission .spec.strategy.rollingUpdate: '{"maxSurge":0,"maxUnavailable":1}', "$admission $container.args[*]": admission}
- name: a single replica starts its replacement first, and has no disruption budget
  values: "{replicaCount: 1, admissionController: {replicaCount: 1, hostNetwork: true}}"
  expected:
    $scheduler .spec.strategy.rollingUpdate: '{"maxSurge":1,"maxUnavailable":0}'
    $admission .spec.strategy.rollingUpdate: '{"maxSurge":1,"maxUnavailable":0}'
    $admission $pod['hostNetwork','dnsPolicy']: true ClusterFirstWithHostNet
    PodDisruptionBudget/yunikorn-scheduler .kind: absent
- name: workloadKinds is copied to the ConfigMap
  values: "admissionController: {workloadKinds: [rayjobs.ray.io, rayclusters.ray.io]}"
  expected: {ConfigMap/yunikorn-defaults .data: '{"admissionController.accessControl.workloadKinds":"rayjobs.ray.io,rayclusters.ray.io"}'}
- {name: only custom resources can be listed, values: "admissionController: {workloadKinds: [secrets]}", error: workloadKinds}

- name: the ServiceMonitor uses the REST API's TLS and authentication
  values: |
    rest: {authenticate: true, tls: {enabled: true, secretName: mine}}
    serviceMonitor: {enabled: true, labels: {release: prometheus}}
    grafanaDashboard: {enabled: true}
  expected:
    ServiceMonitor/narwhal-scheduler .metadata.labels.release: prometheus
    ServiceMonitor/narwhal-scheduler .spec.endpoints[0].tlsConfig: '{"ca":{"secret":{"key":"ca.crt","name":"mine"}},"serverName":"yunikorn-service.install.svc"}'
    ServiceMonitor/narwhal-scheduler .spec.endpoints[0]['scheme','bearerTokenFile']: https /var/run/secrets/kubernetes.io/serviceaccount/token
    ConfigMap/narwhal-dashboard .metadata.labels.grafana_dashboard: "1"
- name: no ServiceMonitor sends a token for the API server without TLS
  values: "{rest: {authenticate: true}, serviceMonitor: {enabled: true}}"
  error: set rest.tls.enabled, or set serviceMonitor.bearerTokenFile
- name: an explicit API server token also requires TLS
  values: "serviceMonitor: {enabled: true, bearerTokenFile: /var/run/secrets/kubernetes.io/serviceaccount/token}"
  error: over plain HTTP
- name: a projected token needs no TLS
  values: "{rest: {authenticate: true}, serviceMonitor: {enabled: true, bearerTokenFile: /var/run/secrets/narwhal/token}}"
  expected: {"ServiceMonitor/narwhal-scheduler .spec.endpoints[0]['scheme','bearerTokenFile']": /var/run/secrets/narwhal/token}
- name: by default a ServiceMonitor sends no token
  values: "serviceMonitor: {enabled: true}"
  expected: {"ServiceMonitor/narwhal-scheduler .spec.endpoints[0].bearerTokenFile": ""}
- name: a custom issuer replaces the chart's CA
  values: "certManager: {enabled: true, issuerRef: {kind: ClusterIssuer, name: corporate}}"
  expected:
    Certificate/narwhal-admission-tls .spec.issuerRef.name: corporate
    Certificate/narwhal-rest-tls .kind: absent
    Issuer/narwhal-ca .kind: absent
- {name: TLS needs a certificate, values: "rest: {tls: {enabled: true}}", error: set rest.tls.secretName or certManager.enabled}
- {name: a quoted false is rejected, values: 'embedAdmissionController: "false"', error: embedAdmissionController}
- {name: replicaCount must be a number, values: "replicaCount: two", error: replicaCount}
