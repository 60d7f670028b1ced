about: Bound placeholders that are seen before any member keep their room for the members.
config: {partitions: [{name: default, queues: [{name: root, submitacl: '*', queues: [
    {name: q}]}]}]}
nodes: {name: n, cpu: 2}
steps:
- pods:
  - {name: left, app: job, count: 2, queue: root.q, spec: {nodeName: n-0}, annotations: {internal.yunikorn.apache.org/placeholder: "true", yunikorn.apache.org/task-group-name: all,
    yunikorn.apache.org/task-groups: [{name: all, minMember: 2, minResource: {cpu: "1"}}]}}
  - {name: other, count: 2, queue: root.q}
  want: {left: {bound: 2}}
- pods: {name: g, app: job, count: 2, queue: root.q, annotations: {yunikorn.apache.org/task-group-name: all,
    yunikorn.apache.org/task-groups: [{name: all, minMember: 2, minResource: {cpu: "1"}}]}}
  want: {g: {bound: 2}, left: {evicted: 2}, other: {bound: 0}}
