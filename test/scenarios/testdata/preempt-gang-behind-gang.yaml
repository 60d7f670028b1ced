about: A gang evicts and starts although a larger one that cannot waits ahead of it in its queue.
config: {partitions: [{name: default, queues: [{name: root, submitacl: '*', queues: [
    {name: settled, resources: {guaranteed: {vcore: 2}}}, {name: t, resources: {guaranteed: {vcore: 3}}, properties: {preemption.delay: 1s}}]}]}]}
nodes: {name: n, count: 2, cpu: 2}
steps:
- pods: {name: s, count: 4, queue: root.settled}
- {pods: {name: three, count: 3, queue: root.t, annotations: {yunikorn.apache.org/task-group-name: all,
    yunikorn.apache.org/task-groups: [{name: all, minMember: 3, minResource: {cpu: "1"}}]}}, wait: 3}
- pods: {name: two, count: 2, queue: root.t, annotations: {yunikorn.apache.org/task-group-name: all,
    yunikorn.apache.org/task-groups: [{name: all, minMember: 2, minResource: {cpu: "1"}}]}}
  want: {two: {bound: 2}, s: {evicted: 2}}
