about: Once a gang must be broken, its members are taken only as far as ordinary pods cannot suffice.
config: {partitions: [{name: default, queues: [{name: root, submitacl: '*', queues: [
    {name: q}, {name: owed, resources: {guaranteed: {vcore: 4}}, properties: {preemption.delay: 1s}}]}]}]}
nodes: {name: n, cpu: 5}
steps:
- pods: [{name: plain, count: 2, queue: root.q}, {name: g, count: 3, queue: root.q, annotations: {yunikorn.apache.org/task-group-name: all,
    yunikorn.apache.org/task-groups: [{name: all, minMember: 3, minResource: {cpu: "1"}}]}}]
  want: {plain+g: {bound: 5}}
- pods: {name: owed, queue: root.owed, requests: {cpu: 3}}
  want: {owed: {bound: 1}, g: {evicted: 1}, plain: {evicted: 2}}
