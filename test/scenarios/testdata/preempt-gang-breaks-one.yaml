about: A gang that needs victims on two nodes breaks the one gang that is on both.
config: {partitions: [{name: default, queues: [{name: root, submitacl: '*', queues: [
    {name: q}, {name: owed, resources: {guaranteed: {vcore: 2}}, properties: {preemption.delay: 1s}}]}]}]}
nodes: {name: n, count: 4, cpu: 1}
steps:
- pods:
  - {name: pair, count: 2, queue: root.q, annotations: {yunikorn.apache.org/task-group-name: all,
    yunikorn.apache.org/task-groups: [{name: all, minMember: 2, minResource: {cpu: "1"}}]}}
  - {name: lone, queue: root.q, annotations: &one {yunikorn.apache.org/task-group-name: all,
    yunikorn.apache.org/task-groups: [{name: all, minMember: 1, minResource: {cpu: "1"}}]}}
  - {name: last, queue: root.q, annotations: *one}
  want: {pair+lone+last: {bound: 4}}
- pods: {name: g, count: 2, queue: root.owed, annotations: {yunikorn.apache.org/task-group-name: all,
    yunikorn.apache.org/task-groups: [{name: all, minMember: 2, minResource: {cpu: "1"}}]}}
  want: {g: {bound: 2}, pair: {evicted: 2}}
