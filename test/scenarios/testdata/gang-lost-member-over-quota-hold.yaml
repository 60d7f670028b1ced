about: A replacement takes the quota and the room that a waiting gang has collected.
config: {partitions: [{name: default, queues: [{name: root, submitacl: '*', queues: [
    {name: q, resources: {max: {vcore: 4}}}]}]}]}
nodes: {name: n, cpu: 4}
steps:
- pods: {name: old, count: 2, queue: root.q, requests: {cpu: 2}, annotations: {yunikorn.apache.org/task-group-name: all,
    yunikorn.apache.org/task-groups: [{name: all, minMember: 2, minResource: {cpu: "2"}}]}}
- {pods: {name: new, count: 3, queue: root.q, priority: 9, annotations: {yunikorn.apache.org/task-group-name: all,
    yunikorn.apache.org/task-groups: [{name: all, minMember: 3, minResource: {cpu: "1"}}]}}, wait: 2}
- {delete: {old: 1}, wait: 2}
- pods: {name: old, queue: root.q, requests: {cpu: 2}, annotations: {yunikorn.apache.org/task-group-name: all}}
  want: {old: {bound: 2}, new: {pending: 3}}
