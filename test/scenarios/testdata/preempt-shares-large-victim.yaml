about: Two pods share the room of one large victim, and the second evicts nobody.
config: {partitions: [{name: default, queues: [{name: root, submitacl: '*', queues: [
    {name: q}, {name: owed, resources: {guaranteed: {vcore: 2}}, properties: {preemption.delay: 1s}}]}]}]}
nodes: {name: n, count: 2, cpu: 2}
steps:
- pods: {name: big, count: 2, queue: root.q, requests: {cpu: 2}, linger: 4}
- pods: {name: owed, count: 2, queue: root.owed}
  want: {owed: {bound: 2}, big: {evicted: 1}}
