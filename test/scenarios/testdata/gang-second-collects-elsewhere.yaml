about: The second gang collects on the nodes that the first does not.
config: {partitions: [{name: default, queues: [{name: root, submitacl: '*', queues: [
    {name: q}]}]}]}
nodes: {name: n, count: 2, cpu: 2}
steps:
- pods: [{name: a, count: 2, queue: root.q, spec: {nodeName: n-0}}, {name: b, count: 2, queue: root.q, spec: {nodeName: n-1}}]
- pods:
  - {name: first, queue: root.q, requests: {cpu: 2}, annotations: &gang {yunikorn.apache.org/task-group-name: all,
    yunikorn.apache.org/task-groups: [{name: all, minMember: 1, minResource: {cpu: "2"}}]}}
  - {name: second, queue: root.q, requests: {cpu: 2}, annotations: *gang}
  - {name: small, count: 2, queue: root.q}
- {finish: {b: 1, a: 1}, want: {small: {bound: 0}}}
- {finish: {a: 1}, want: {first: {at: {n-0: 1}}, small: {bound: 0}}}
- {finish: {b: 1}, want: {second: {bound: 1}}}
