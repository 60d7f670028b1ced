about: A pod that holds a node and a gang that holds their shared quota do not wait for each other.
config: {partitions: [{name: default, queues: [{name: root, submitacl: '*', queues: [
    {name: dept, resources: {max: {vcore: 6}}, queues: [{name: a}, {name: b}]}]}]}]}
nodes: [{name: n, cpu: 4}, {name: away, cpu: 8, spec: {taints: [{key: away, effect: NoSchedule}]}}]
steps:
- {pods: {name: busy, count: 2, queue: root.dept.a}, want: {busy: {bound: 2}}}
- {pods: {name: large, queue: root.dept.a, requests: {cpu: 4}}, wait: 4}
- pods: {name: g, count: 2, queue: root.dept.b, requests: {cpu: 2}, annotations: {yunikorn.apache.org/task-group-name: all,
    yunikorn.apache.org/task-groups: [{name: all, minMember: 2, minResource: {cpu: "2"}}]}}
  wait: 2
- {finish: {busy: all}, want: {large: {bound: 1}}}
- {finish: {large: 1}, want: {g: {bound: 2}}}
