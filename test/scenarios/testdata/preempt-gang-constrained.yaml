about: A gang that evicts leaves a constrained member the only node that suits it.
config: {partitions: [{name: default, queues: [{name: root, submitacl: '*', queues: [
    {name: q}, {name: owed, resources: {guaranteed: {vcore: 8}}, properties: {preemption.delay: 1s}}]}]}]}
nodes: [{name: a, cpu: 2, labels: {disk: ssd}}, {name: b, cpu: 2}]
steps:
- pods: [{name: bb, app: busy, count: 2, queue: root.q, spec: {nodeName: b-0}}, {name: aa, app: busy, count: 2, queue: root.q, spec: {nodeName: a-0}}]
- pods:
  - {name: head, app: job, queue: root.owed, requests: {cpu: 2}, annotations: {yunikorn.apache.org/task-group-name: head,
    yunikorn.apache.org/task-groups: [{name: head, minMember: 1, minResource: {cpu: "2"}}, {name: worker, minMember: 1, minResource: {cpu: "1"}}]}}
  - {name: worker, app: job, spec: {nodeSelector: {disk: ssd}}, annotations: {yunikorn.apache.org/task-group-name: worker}}
  want: {head+worker: {bound: 2}, aa+bb: {evicted: 3}}
