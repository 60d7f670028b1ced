about: Members above minMember go first and no further; an originator goes before a gang is broken.
config: {partitions: [{name: default, queues: [{name: root, submitacl: '*', queues: [
    {name: q}, {name: owed, resources: {guaranteed: {vcore: 4}}, properties: {preemption.delay: 1s}}]}]}]}
nodes: {name: n, cpu: 5}
steps:
- pods: [{name: solo, queue: root.q}, {name: g, count: 4, queue: root.q, annotations: {yunikorn.apache.org/task-group-name: all,
    yunikorn.apache.org/task-groups: [{name: all, minMember: 2, minResource: {cpu: "1"}}]}}]
  want: {solo+g: {bound: 5}}
- pods: {name: owed, queue: root.owed, requests: {cpu: 3}}
  want: {owed: {bound: 1}, g: {evicted: 2}, solo: {evicted: 1}}
