about: Victims go in order of class, then lower priority, then fewer, across nodes.
config: {partitions: [{name: default, queues: [{name: root, submitacl: '*', queues: [
    {name: q}, {name: owed, resources: {guaranteed: {vcore: 20}}, properties: {preemption.delay: 1s}}]}]}]}
nodes: {name: n, count: 6, cpu: 2}
steps:
- pods:
  - {name: first, app: job, queue: root.q, requests: {cpu: 2}, spec: {nodeName: n-0}}
  - {name: big, app: job, queue: root.q, requests: {cpu: 2}, spec: {nodeName: n-1}}
  - {name: small, app: job, count: 2, queue: root.q, spec: {nodeName: n-2}}
  - {name: dear, app: job, queue: root.q, priority: 5, requests: {cpu: 2}, spec: {nodeName: n-3}}
  - {name: shy, app: job, queue: root.q, requests: {cpu: 2}, spec: {nodeName: n-4}, annotations: {yunikorn.apache.org/allow-preemption: "false"}}
  - {name: g, count: 2, queue: root.q, annotations: {yunikorn.apache.org/task-group-name: all,
    yunikorn.apache.org/task-groups: [{name: all, minMember: 2, minResource: {cpu: "1"}}]}}
  want: {g: {bound: 2}}
- pods: &one {name: owed, queue: root.owed, priority: 9, requests: {cpu: 2}}
  want: {owed: {bound: 1}, big: {evicted: 1}}
- {pods: *one, want: {owed: {bound: 2}, small: {evicted: 2}}}
- {pods: *one, want: {owed: {bound: 3}, dear: {evicted: 1}}}
- {pods: *one, want: {owed: {bound: 4}, first: {evicted: 1}}}
- {pods: *one, want: {owed: {bound: 5}, g: {evicted: 2}, shy: {bound: 1}}}
