about: A gang's clock starts when a limit has room for one member, also if another limit refuses the whole gang.
config: {partitions: [{name: default, queues: [{name: root, submitacl: '*', queues: [
    {name: p, resources: {max: {vcore: 4}}, queues: [{name: q, resources: {max: {vcore: 3}}}, {name: other}]}]}]}]}
nodes: {name: n, cpu: 16}
steps:
- pods: [{name: own, queue: root.p.q}, {name: other, count: 3, queue: root.p.other}, {name: g, count: 3, queue: root.p.q, annotations: {yunikorn.apache.org/task-group-name: all,
    yunikorn.apache.org/task-groups: [{name: all, minMember: 3, minResource: {cpu: "1"}}],
    yunikorn.apache.org/schedulingPolicyParameters: placeholderTimeoutInSeconds=3 gangSchedulingStyle=Hard}}]
  want: {g: {pending: 3}}
- finish: {other: 1}
  want: {g: {failed: 3}}
  within: 5
