about: A replacement that is larger than the room that frees up is not overtaken by a new gang.
config: {partitions: [{name: default, queues: [{name: root, submitacl: '*', queues: [
    {name: q}, {name: other}]}]}]}
nodes: {name: n, cpu: 4}
steps:
- pods: {name: old, count: 2, queue: root.q, requests: {cpu: 2}, annotations: &gang {yunikorn.apache.org/task-group-name: all,
    yunikorn.apache.org/task-groups: [{name: all, minMember: 2, minResource: {cpu: "2"}}]}}
  want: {old: {bound: 2}}
- {delete: {old: 1}, pods: {name: filler, count: 2, queue: root.other}, want: {filler: {bound: 2}}}
- pods: [{name: new, count: 2, queue: root.other, annotations: {yunikorn.apache.org/task-group-name: all,
    yunikorn.apache.org/task-groups: [{name: all, minMember: 2, minResource: {cpu: "1"}}]}}, {name: old, queue: root.q, requests: {cpu: 2}, annotations: *gang}]
- {finish: {filler: 1}, wait: 3}
- {finish: {filler: 1}, want: {old: {bound: 2}, new: {bound: 0}}}
