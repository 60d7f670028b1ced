about: A restart gives a waiting gang its whole timeout again, and no second set of placeholders.
config: {partitions: [{name: default, queues: [{name: root, submitacl: '*', queues: [
    {name: q}]}]}]}
nodes: {name: n, cpu: 2}
steps:
- pods: {name: driver, queue: root.q, annotations: {yunikorn.apache.org/task-group-name: driver,
    yunikorn.apache.org/task-groups: [{name: driver, minMember: 1, minResource: {cpu: "1"}}, {name: worker, minMember: 2, minResource: {cpu: "1"}}],
    yunikorn.apache.org/schedulingPolicyParameters: placeholderTimeoutInSeconds=10 gangSchedulingStyle=Hard}}
  wait: 7
- restart: true
  want: {driver: {pending: 1}, placeholders: {pending: 2}}
  hold: 7
- want: {driver: {failed: 1}, placeholders: {pending: 0, bound: 0}}
  within: 5
