about: Collected room goes to a pod of higher priority and to a DaemonSet pod, and to everyone once the gang cannot fit.
config: {partitions: [{name: default, queues: [{name: root, submitacl: '*', queues: [
    {name: q}]}]}]}
nodes: {name: n, count: 2, cpu: 3100m}
steps:
- pods: {name: busy, queue: root.q, spec: {nodeName: n-1}}
- pods: [{name: g, count: 2, queue: root.q, requests: {cpu: 3}, annotations: {yunikorn.apache.org/task-group-name: all,
    yunikorn.apache.org/task-groups: [{name: all, minMember: 2, minResource: {cpu: "3"}}]}}, {name: small, queue: root.q}]
  want: {g+small: {pending: 3}}
- pods: [{name: urgent, queue: root.q, priority: 9}, {name: agent, queue: root.q, daemon: n-0, requests: {cpu: 100m}}]
  want: {urgent+agent: {bound: 2}, g+small: {bound: 0}}
- remove_nodes: n-1
  want: {small: {bound: 1}, g: {unschedulable: 2}}
