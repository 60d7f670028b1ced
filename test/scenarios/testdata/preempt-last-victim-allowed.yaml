about: A queue that can give up only so much gives the pods that make the preemptor fit.
config: {partitions: [{name: default, queues: [{name: root, submitacl: '*', queues: [
    {name: q, resources: {guaranteed: {vcore: 4}}}, {name: owed, resources: {guaranteed: {vcore: 2}}, properties: {preemption.delay: 1s}}]}]}]}
nodes: {name: n, count: 2, cpu: 3}
steps:
- pods: {name: busy, count: 6, queue: root.q}
- pods: {name: owed, queue: root.owed, requests: {cpu: 2}}
  want: {owed: {bound: 1}, busy: {evicted: 2}}
