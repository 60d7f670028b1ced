about: A member that arrives after its Hard gang has failed does not run alone.
config: {partitions: [{name: default, queues: [{name: root, submitacl: '*', queues: [
    {name: q}]}]}]}
nodes: {name: n, cpu: 2}
steps:
- pods: {name: driver, app: job, queue: root.q, annotations: {yunikorn.apache.org/task-group-name: driver,
    yunikorn.apache.org/task-groups: [{name: driver, minMember: 1, minResource: {cpu: "1"}}, {name: worker, minMember: 2, minResource: {cpu: "1"}}],
    yunikorn.apache.org/schedulingPolicyParameters: placeholderTimeoutInSeconds=3 gangSchedulingStyle=Hard}}
  want: {driver: {failed: 1}, placeholders: {bound: 0, pending: 0}}
- pods: {name: worker, app: job, queue: root.q, annotations: {yunikorn.apache.org/task-group-name: worker}}
  want: {worker: {failed: 1, reason: ResourceReservationTimeout}}
