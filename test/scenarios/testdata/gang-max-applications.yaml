about: A Hard gang behind maxapplications holds nothing and does not time out.
config: {partitions: [{name: default, queues: [{name: root, submitacl: '*', queues: [
    {name: q, maxapplications: 1}, {name: other}]}]}]}
nodes: {name: n, cpu: 4}
steps:
- pods: [{name: a, queue: root.q}, {name: driver, queue: root.q, annotations: {yunikorn.apache.org/task-group-name: driver,
    yunikorn.apache.org/task-groups: [{name: driver, minMember: 1, minResource: {cpu: "1"}}, {name: worker, minMember: 2, minResource: {cpu: "1"}}],
    yunikorn.apache.org/schedulingPolicyParameters: placeholderTimeoutInSeconds=3 gangSchedulingStyle=Hard}}]
  wait: 2
- pods: {name: other, count: 3, queue: root.other}
  want: {other: {bound: 3}, driver: {message: maxapplications}, driver+placeholders: {bound: 0, unschedulable: 0}}
  hold: 6
- finish: {other: all, a: all}
  want: {driver: {bound: 1}, placeholders: {bound: 2}}
  hold: 0
- want: {driver: {bound: 1}, placeholders: {bound: 0}}
