about: Placeholders keep their group's anti-affinity, and each member takes the node of one.
config: {partitions: [{name: default, queues: [{name: root, submitacl: '*', queues: [
    {name: q}]}]}]}
nodes: {name: n, count: 2, cpu: 4}
steps:
- pods:
    name: g
    queue: root.q
    labels: &labels {role: apart}
    spec: &spec
      affinity: &apart {podAntiAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: *labels}}]}}
    annotations:
      yunikorn.apache.org/task-group-name: all
      yunikorn.apache.org/task-groups: [{name: all, minMember: 3, minResource: {cpu: "1"}, labels: *labels, affinity: *apart}]
  want: {g+placeholders: {bound: 0, unschedulable: 3}}
- nodes: {name: extra, cpu: 1}
  want: {g+placeholders: {spread: [1, 1, 1]}}
- pods: {name: g, count: 3, labels: *labels, spec: *spec, annotations: {yunikorn.apache.org/task-group-name: all}}
  want: {g: {spread: [1, 1, 1], unschedulable: 1}, placeholders: {bound: 0}}
