about: When a max is the obstacle, an ordinary pod on any node goes before an opted-out one on the preemptor's.
config: {partitions: [{name: default, queues: [{name: root, submitacl: '*', queues: [
    {name: p, resources: {max: {vcore: 3}}, queues: [{name: q}, {name: owed, resources: {guaranteed: {vcore: 1}}, properties: {preemption.delay: 1s}}]}]}]}]}
nodes: {name: n, count: 2, cpu: 2}
steps:
- pods: [{name: shy, queue: root.p.q, annotations: {yunikorn.apache.org/allow-preemption: "false"}}, {name: plain, count: 2, queue: root.p.q}]
- pods: {name: owed, queue: root.p.owed}
  want: {owed: {bound: 1}, plain: {evicted: 1}, shy: {evicted: 0}}
