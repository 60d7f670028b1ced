about: Members that follow a rejected originator fail with it, and a corrected gang may use the id again.
config: {partitions: [{name: default, queues: [{name: root, submitacl: '*', queues: [
    {name: q, resources: {max: {vcore: 2}}}]}]}]}
nodes: {name: n, cpu: 8}
steps:
- pods:
  - {name: driver, app: job, queue: root.q, annotations: {yunikorn.apache.org/task-group-name: driver,
    yunikorn.apache.org/task-groups: [{name: driver, minMember: 1, minResource: {cpu: "1"}}, {name: worker, minMember: 2, minResource: {cpu: "1"}}]}}
  - {name: worker, app: job, count: 2, queue: root.q, annotations: {yunikorn.apache.org/task-group-name: worker}}
  want: {driver+worker: {failed: 3, reason: ApplicationRejected}}
- pods:
  - {name: driver, app: job, queue: root.q, annotations: {yunikorn.apache.org/task-group-name: driver,
    yunikorn.apache.org/task-groups: [{name: driver, minMember: 1, minResource: {cpu: "1"}}, {name: worker, minMember: 1, minResource: {cpu: "1"}}]}}
  - {name: worker, app: job, queue: root.q, annotations: {yunikorn.apache.org/task-group-name: worker}}
  want: {driver+worker: {bound: 2}}
