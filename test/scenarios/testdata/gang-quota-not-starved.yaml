about: A gang that its queue's max holds back gets the quota that frees up, and signals no autoscaler.
config: {partitions: [{name: default, queues: [{name: root, submitacl: '*', queues: [
    {name: q, resources: {max: {vcore: 4}}}]}]}]}
nodes: {name: n, cpu: 16}
steps:
- pods: {name: busy, count: 4, queue: root.q}
  want: {busy: {bound: 4}}
- pods: [{name: g, count: 2, queue: root.q, requests: {cpu: 2}, annotations: {yunikorn.apache.org/task-group-name: all,
    yunikorn.apache.org/task-groups: [{name: all, minMember: 2, minResource: {cpu: "2"}}]}}, {name: small, count: 4, queue: root.q}]
  want: {g+small: {explained: 6, unschedulable: 0}}
- finish: {busy: 3}
  want: {g+small: {bound: 0, unschedulable: 0}}
- finish: {busy: 1}
  want: {g: {bound: 2}, small: {bound: 0}}
