about: The placeholders of a LeaderWorkerSet's group outlive a restart, and workers that are larger start together or not at all.
config: {queues: [{name: default}]}
nodes: {name: n, cpu: 4}
steps:
- pods:
    name: leader
    app: null
    labels: {leaderworkerset.sigs.k8s.io/name: llm, leaderworkerset.sigs.k8s.io/group-index: "0", leaderworkerset.sigs.k8s.io/worker-index: "0"}
    annotations: &size {leaderworkerset.sigs.k8s.io/size: "3"}
  want: {leader: {bound: 1}, placeholders: {bound: 2}}
- restart: true
  want: {placeholders: {bound: 2, pending: 0}}
- pods: {name: worker, app: null, count: 2, requests: {cpu: 2}, labels: {leaderworkerset.sigs.k8s.io/name: llm, leaderworkerset.sigs.k8s.io/group-index: "0"}, annotations: *size}
  wait: 5
  want: {worker: {bound: 0, pending: 2}}
- nodes: {name: more, cpu: 1}
  want: {worker: {bound: 0, pending: 2}}
- nodes: {name: last, cpu: 2}
  want: {worker: {bound: 2}, placeholders: {bound: 0, pending: 0}}
