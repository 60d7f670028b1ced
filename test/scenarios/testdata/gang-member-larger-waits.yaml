about: A member too large for its placeholders' room asks for a node, since their quota is its own, and takes one that comes.
config: {partitions: [{name: default, queues: [{name: root, submitacl: '*', queues: [
    {name: q, resources: {max: {vcore: 5}}}]}]}]}
nodes: {name: n, cpu: 3}
steps:
- pods: {name: driver, app: job, queue: root.q, annotations: {yunikorn.apache.org/task-group-name: driver,
    yunikorn.apache.org/task-groups: [{name: driver, minMember: 1, minResource: {cpu: "1"}}, {name: worker, minMember: 2, minResource: {cpu: "1"}}]}}
  want: {driver: {bound: 1}, placeholders: {bound: 2}}
- pods: {name: worker, app: job, requests: {cpu: 3}, annotations: {yunikorn.apache.org/task-group-name: worker}}
  want: {worker: {unschedulable: 1}}
- nodes: {name: extra, cpu: 3}
  want: {worker: {bound: 1}, placeholders: {bound: 1}}
