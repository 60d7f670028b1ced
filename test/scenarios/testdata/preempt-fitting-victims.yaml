about: Two small victims go where a larger one would leave their queue too little to give.
config: {partitions: [{name: default, queues: [{name: root, submitacl: '*', queues: [
    {name: q, resources: {guaranteed: {vcore: 3}}}, {name: owed, resources: {guaranteed: {vcore: 4}}, properties: {preemption.delay: 1s}}]}]}]}
nodes: {name: n, cpu: 7}
steps:
- pods: [{name: two, count: 2, queue: root.q, requests: {cpu: 2}}, {name: three, app: two, requests: {cpu: 3}}]
- pods: {name: owed, queue: root.owed, requests: {cpu: 4}}
  want: {owed: {bound: 1}, two: {evicted: 2}}
