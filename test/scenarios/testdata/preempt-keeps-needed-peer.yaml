about: A pod does not evict the pod that its affinity needs.
config: {partitions: [{name: default, queues: [{name: root, submitacl: '*', queues: [
    {name: q}, {name: owed, resources: {guaranteed: {vcore: 2}}, properties: {preemption.delay: 1s}}]}]}]}
nodes: {name: n, cpu: 3}
steps:
- pods: [{name: rest, count: 2, queue: root.q}, {name: peer, app: rest, labels: {role: peer}}]
- pods:
    name: owed
    queue: root.owed
    spec: {affinity: {podAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {role: peer}}}]}}}
  want: {owed: {bound: 1}, peer: {evicted: 0}, rest: {evicted: 1}}
