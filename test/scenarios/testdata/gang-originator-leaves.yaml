about: Placeholders go at once with a waiting gang's only pod, and 30 seconds after a started gang's.
config: {partitions: [{name: default, queues: [{name: root, submitacl: '*', queues: [
    {name: q}]}]}]}
nodes: {name: n, cpu: 3}
steps:
- pods: [{name: a, queue: root.q, annotations: &gang {yunikorn.apache.org/task-group-name: driver,
    yunikorn.apache.org/task-groups: [{name: driver, minMember: 1, minResource: {cpu: "1"}}, {name: worker, minMember: 2, minResource: {cpu: "1"}}]}}, {name: b, queue: root.q, annotations: *gang}]
  want: {a: {bound: 1}, placeholders: {bound: 2, pending: 2}}
- recreate: {b: all}
  wait: 2
  want: {placeholders: {bound: 2, pending: 2}}
- delete: {b: all}
  want: {placeholders: {bound: 2, pending: 0}}
- finish: {a: 1}
  want: {placeholders: {bound: 0}}
  within: 32
