about: A gang that is withdrawn before it starts can be submitted again in another size.
config: {partitions: [{name: default, queues: [{name: root, submitacl: '*', queues: [
    {name: q}]}]}]}
nodes: {name: n, cpu: 2}
steps:
- pods: {name: g, count: 3, queue: root.q, annotations: {yunikorn.apache.org/task-group-name: all,
    yunikorn.apache.org/task-groups: [{name: all, minMember: 3, minResource: {cpu: "1"}}]}}
  want: {g: {pending: 3}}
- delete: {g: all}
  pods: {name: g, count: 2, queue: root.q, annotations: {yunikorn.apache.org/task-group-name: all,
    yunikorn.apache.org/task-groups: [{name: all, minMember: 2, minResource: {cpu: "1"}}]}}
  want: {g: {bound: 2}}
