about: A pod evicts as soon as its queue's usage has fallen far enough for the guarantee to cover it.
config: {partitions: [{name: default, queues: [{name: root, submitacl: '*', queues: [
    {name: q}, {name: owed, resources: {guaranteed: {vcore: 2}}, properties: {preemption.delay: 1s}}]}]}]}
nodes: {name: n, cpu: 3}
steps:
- pods: [{name: busy, count: 2, queue: root.q}, {name: small, queue: root.owed}, {name: large, queue: root.owed, requests: {cpu: 2}}]
  want: {large: {pending: 1}, busy: {evicted: 0}}
- finish: {small: 1}
  want: {large: {bound: 1}, busy: {evicted: 1}}
  within: 3
