about: Victims on several nodes come from one gang rather than two, and its other members stay.
config: {partitions: [{name: default, queues: [{name: root, submitacl: '*', queues: [
    {name: q}, {name: owed, resources: {guaranteed: {vcore: 2}}, properties: {preemption.delay: 1s}}]}]}]}
nodes: {name: n, count: 3, cpu: 2}
steps:
- pods: [{name: a, count: 3, queue: root.q, annotations: {yunikorn.apache.org/task-group-name: all,
    yunikorn.apache.org/task-groups: [{name: all, minMember: 3, minResource: {cpu: "1"}}]}}, {name: b, count: 3, queue: root.q, annotations: {yunikorn.apache.org/task-group-name: all,
    yunikorn.apache.org/task-groups: [{name: all, minMember: 3, minResource: {cpu: "1"}}]}}]
  want: {a+b: {bound: 6}}
- pods: {name: owed, count: 2, queue: root.owed}
  want: {owed: {bound: 2}, a: {bound: 3}, b: {bound: 1}}
