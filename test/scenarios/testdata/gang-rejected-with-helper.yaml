about: A pod without a task group fails with the gang that it came with, but a later one may use the id.
config: {partitions: [{name: default, queues: [{name: root, submitacl: '*', queues: [
    {name: q, resources: {max: {vcore: 2}}}]}]}]}
nodes: {name: n, cpu: 8}
steps:
- pods:
  - {name: driver, app: job, queue: root.q, annotations: {yunikorn.apache.org/task-group-name: all,
    yunikorn.apache.org/task-groups: [{name: all, minMember: 3, minResource: {cpu: "1"}}]}}
  - {name: helper, app: job, queue: root.q}
  want: {driver+helper: {failed: 2, reason: ApplicationRejected}}
- {pods: {name: later, app: job, queue: root.q}, want: {later: {bound: 1}}}
