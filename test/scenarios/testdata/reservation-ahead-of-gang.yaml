about: A pod that is ahead of a collecting gang still reserves the node.
config: {partitions: [{name: default, queues: [{name: root, submitacl: '*', queues: [
    {name: q}]}]}]}
nodes: [{name: n, cpu: 4}, {name: away, cpu: 8, spec: {taints: [{key: away, effect: NoSchedule}]}}]
steps:
- pods: [{name: busy, count: 4, queue: root.q}, {name: large, queue: root.q, requests: {cpu: 4}}, {name: g, count: 2, queue: root.q, annotations: {yunikorn.apache.org/task-group-name: all,
    yunikorn.apache.org/task-groups: [{name: all, minMember: 2, minResource: {cpu: "1"}}]}}]
  wait: 4
- finish: {busy: 3}
  want: {large+g: {bound: 0}}
- finish: {busy: 1}
  want: {large: {bound: 1}}
