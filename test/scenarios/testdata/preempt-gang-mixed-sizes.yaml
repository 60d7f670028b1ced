about: A gang with members of two sizes evicts only what it needs.
config: {partitions: [{name: default, queues: [{name: root, submitacl: '*', queues: [
    {name: q}, {name: owed, resources: {guaranteed: {vcore: 8}}, properties: {preemption.delay: 1s}}]}]}]}
nodes: [{name: big, cpu: 4}, {name: small, cpu: 2}]
steps:
- pods: [{name: busy, count: 5, queue: root.q}]
- pods:
  - {name: head, app: job, queue: root.owed, annotations: {yunikorn.apache.org/task-group-name: head,
    yunikorn.apache.org/task-groups: [{name: head, minMember: 1, minResource: {cpu: "1"}}, {name: worker, minMember: 1, minResource: {cpu: "3"}}]}}
  - {name: worker, app: job, requests: {cpu: 3}, annotations: {yunikorn.apache.org/task-group-name: worker}}
  want: {head+worker: {bound: 2}, busy: {evicted: 3}}
