about: A pod that has reserved a node preempts there, although an older look-alike has reserved one without victims.
config: {partitions: [{name: default, queues: [{name: root, submitacl: '*', queues: [
    {name: busy}, {name: owed, resources: {guaranteed: {vcore: 8}}, properties: {preemption.delay: 4s}}]}]}]}
nodes: [{name: n, count: 2, cpu: 4}, {name: small, cpu: 3}]
steps:
- pods:
  - {name: alien, spec: {schedulerName: other, nodeName: n-0}}
  - {name: busy, count: 2, queue: root.busy, spec: {nodeName: n-1}}
  - {name: owed, count: 2, queue: root.owed, requests: {cpu: 4}}
  want: {owed: {at: {n-1: 1}}, busy: {evicted: 2}}
