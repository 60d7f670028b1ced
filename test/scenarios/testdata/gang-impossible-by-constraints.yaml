about: A driver whose missing members suit no node holds no room once that is known.
config: {partitions: [{name: default, queues: [{name: root, submitacl: '*', queues: [
    {name: q}]}]}]}
nodes: {name: n, cpu: 3}
steps:
- pods:
  - name: driver
    queue: root.q
    annotations:
      yunikorn.apache.org/task-group-name: driver
      yunikorn.apache.org/task-groups: [{name: driver, minMember: 1, minResource: {cpu: "1"}}, {name: worker, minMember: 2, minResource: {cpu: "1"}, nodeSelector: {pool: none}}]
  - {name: later, count: 3, queue: root.q}
  want: {later: {bound: 3}, placeholders: {unschedulable: 2, message: selector}}
