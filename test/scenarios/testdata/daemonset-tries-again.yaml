about: A DaemonSet pod evicts nothing while that would not suffice, and evicts as soon as it would.
config: {partitions: [{name: default, queues: [{name: root, submitacl: '*', queues: [
    {name: q}]}]}]}
nodes: {name: n, cpu: 3}
steps:
- pods: [{name: high, count: 2, queue: root.q, priority: 200}, {name: low, queue: root.q}]
  want: {high+low: {bound: 3}}
- pods: {name: agent, queue: root.q, priority: 100, requests: {cpu: 2}, daemon: n-0}
  want: {agent: {explained: 1, unschedulable: 0}, high+low: {evicted: 0}}
- finish: {high: 1}
  want: {agent: {bound: 1}, low: {evicted: 1}}
  within: 3
