about: A pod that is created with a placeholder's annotations is ended at its queue's runtime.max.
config: {queues: [{name: short, properties: {runtime.max: 5s}}]}
nodes: {name: n, cpu: 8}
steps:
- pods:
    name: forged
    queue: root.short
    annotations:
      yunikorn.apache.org/placeholder: "true"
      yunikorn.apache.org/task-group-name: all
      yunikorn.apache.org/task-groups: [{name: all, minMember: 1, minResource: {cpu: "1"}}]
      yunikorn.apache.org/schedulingPolicyParameters: placeholderTimeoutInSeconds=9000000
    spec: {nodeName: n-0}
  want: {forged: {bound: 1}}
  hold: 0
- want: {forged: {bound: 0}}
  within: 10
