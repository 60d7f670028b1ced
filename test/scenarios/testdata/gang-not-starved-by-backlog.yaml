about: A gang keeps its room when another queue's last pod ends, however many more wait there.
config: {partitions: [{name: default, queues: [{name: root, submitacl: '*', queues: [
    {name: a}, {name: b}]}]}]}
nodes: {name: n, count: 2, cpu: 2}
steps:
- pods: {name: busy, count: 4, queue: root.a}
- {pods: {name: g, count: 2, queue: root.b, requests: {cpu: 2}, annotations: {yunikorn.apache.org/task-group-name: all,
    yunikorn.apache.org/task-groups: [{name: all, minMember: 2, minResource: {cpu: "2"}}]}}, wait: 1.2}
- pods: {name: small, count: 6, queue: root.a}
- {finish: {busy: 3}, want: {small: {bound: 0}}}
- {finish: {busy: 1}, want: {g: {bound: 2}}}
