about: The timeout of a withdrawn gang stops, so the same gang submitted again is still a gang.
config: {partitions: [{name: default, queues: [{name: root, submitacl: '*', queues: [
    {name: q}]}]}]}
nodes: {name: n, cpu: 2}
steps:
- pods: &gang {name: g, count: 3, queue: root.q, annotations: {yunikorn.apache.org/task-group-name: all, yunikorn.apache.org/schedulingPolicyParameters: placeholderTimeoutInSeconds=8,
    yunikorn.apache.org/task-groups: [{name: all, minMember: 3, minResource: {cpu: "1"}}]}}
  wait: 1
- {delete: {g: all}, wait: 9}
- {pods: *gang, want: {g: {pending: 3}}}
