about: A gang that waits ahead keeps the room it has collected, but does not keep a queue from its guarantee.
config: {partitions: [{name: default, queues: [{name: root, submitacl: '*', queues: [
    {name: busy}, {name: crew}, {name: owed, resources: {guaranteed: {vcore: 2}}, properties: {preemption.delay: 1s}}]}]}]}
nodes: {name: n, cpu: 4}
steps:
- pods: {name: busy, count: 4, queue: root.busy}
  want: {busy: {bound: 4}}
- pods: {name: g, count: 2, queue: root.crew, priority: 100, requests: {cpu: 2}, annotations: {yunikorn.apache.org/task-group-name: all,
    yunikorn.apache.org/task-groups: [{name: all, minMember: 2, minResource: {cpu: "2"}}]}}
- pods: {name: owed, queue: root.owed}
  want: {owed: {bound: 1}, busy: {evicted: 1}}
- finish: {busy: 1}
  pods: {name: owed, queue: root.owed}
  want: {owed: {bound: 2}, busy: {evicted: 2}, g: {pending: 2}}
