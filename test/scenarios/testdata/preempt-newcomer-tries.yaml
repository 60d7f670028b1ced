about: A new pod looks for victims after its own delay, whenever a look-alike last did.
config: {partitions: [{name: default, queues: [{name: root, submitacl: '*', queues: [
    {name: q}, {name: owed, resources: {guaranteed: {vcore: 4}}, properties: {preemption.delay: 1s}}]}]}]}
nodes: {name: n, cpu: 3}
steps:
- pods: [{name: high, count: 2, queue: root.q, priority: 9}, {name: low, queue: root.q}]
- {pods: {name: owed, queue: root.owed, requests: {cpu: 2}}, wait: 2}
- finish: {high: 1}
  pods: {name: owed, queue: root.owed, requests: {cpu: 2}}
  want: {owed: {bound: 1}, low: {evicted: 1}}
  within: 5
