about: A gang passes over one large victim if that would use up what the victims' queue can give.
config: {partitions: [{name: default, queues: [{name: root, submitacl: '*', queues: [
    {name: q, resources: {guaranteed: {vcore: 4}}}, {name: owed, resources: {guaranteed: {vcore: 4}}, properties: {preemption.delay: 1s}}]}]}]}
nodes: [{name: a, cpu: 3}, {name: b, cpu: 3}, {name: c, cpu: 2}]
steps:
- pods: [{name: c, app: busy, count: 2, queue: root.q, spec: {nodeName: c-0}}, {name: b, app: busy, count: 3, queue: root.q, spec: {nodeName: b-0}}, {name: a, app: busy, queue: root.q, requests: {cpu: 3}, spec: {nodeName: a-0}}]
- pods: {name: g, count: 2, queue: root.owed, requests: {cpu: 2}, annotations: {yunikorn.apache.org/task-group-name: all,
    yunikorn.apache.org/task-groups: [{name: all, minMember: 2, minResource: {cpu: "2"}}]}}
  want: {g: {bound: 2}, a: {evicted: 0}}
