about: With exclusive topology, a group's placeholders follow its leader to one rack. It collects the rack that is large enough, although a smaller one is free.
config: {queues: [{name: default}]}
nodes:
- {name: a, count: 2, cpu: 1, labels: {rack: a}}
- {name: b, count: 3, cpu: 1, labels: {rack: b}}
steps:
- pods: {name: tenant, count: 3, spec: &b {nodeSelector: {rack: b}}}
  want: {tenant: {bound: 3}}
- pods:
    name: leader
    app: null
    labels: {leaderworkerset.sigs.k8s.io/name: llm, leaderworkerset.sigs.k8s.io/group-index: "0", leaderworkerset.sigs.k8s.io/group-key: k0, leaderworkerset.sigs.k8s.io/worker-index: "0"}
    annotations: {leaderworkerset.sigs.k8s.io/size: "3", leaderworkerset.sigs.k8s.io/exclusive-topology: rack}
    spec:
      affinity:
        podAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
          - {topologyKey: rack, labelSelector: {matchExpressions: [{key: leaderworkerset.sigs.k8s.io/group-key, operator: In, values: [k0]}]}}
  want: {leader: {pending: 1, message: cannot start yet}, placeholders: {pending: 2}}
- pods: {name: later, spec: *b}
  finish: {tenant: 1}
  want: {leader+later: {pending: 2}}
- finish: {tenant: all}
  want: {leader: {bound: 1}, placeholders: {bound: 2}, later: {pending: 1}}
