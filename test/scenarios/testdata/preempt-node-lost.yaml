about: A preemptor whose node is removed while its victim lingers loses the nomination and takes the next node.
config: {partitions: [{name: default, queues: [{name: root, submitacl: '*', queues: [
    {name: q}, {name: owed, resources: {guaranteed: {vcore: 2}}, properties: {preemption.delay: 1s}}]}]}]}
nodes: {name: n, cpu: 1}
steps:
- pods: [{name: slow, queue: root.q, linger: 60}, {name: owed, queue: root.owed}]
  want: {owed: {nominated: 1}}
- {remove_nodes: n-0, want: {owed: {nominated: 0, unschedulable: 1}}}
- {nodes: {name: extra, cpu: 1}, want: {owed: {bound: 1}}}
