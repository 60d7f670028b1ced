about: A removed queue serves its applications and refuses new ones, until it is restored.
config: &both {partitions: [{name: default, queues: [{name: root, submitacl: '*', queues: [
    {name: old}, {name: new}]}]}]}
nodes: {name: n, cpu: 8}
steps:
- {pods: {name: a, queue: root.old}, want: {a: {bound: 1}}}
- config: {partitions: [{name: default, queues: [{name: root, submitacl: '*', queues: [
    {name: new}]}]}]}
  pods: [{name: a, queue: root.old}, {name: b, queue: root.old}]
  want: {a: {bound: 2}, b: {failed: 1, reason: ApplicationRejected}}
- {config: *both, pods: {name: b, queue: root.old}, want: {b: {bound: 1}}}
