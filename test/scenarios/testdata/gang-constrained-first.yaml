about: Members that have one node to choose from get it, whatever their size and the number of kinds.
config: {partitions: [{name: default, queues: [{name: root, submitacl: '*', queues: [
    {name: q}]}]}]}
nodes: [{name: a, cpu: 4, labels: {x: "1", y: "1", z: "1"}}, {name: b, cpu: 4, labels: {x: "1", y: "1"}}, {name: c, cpu: 4, labels: {x: "1"}}, {name: d, cpu: 4}]
steps:
- pods:
  - {name: any, app: job, queue: root.q, requests: &size {cpu: 3}, annotations: {yunikorn.apache.org/task-group-name: any,
    yunikorn.apache.org/task-groups: [{name: any, minMember: 1, minResource: {cpu: "3"}}, {name: x, minMember: 1, minResource: {cpu: "3"}}, {name: y, minMember: 1, minResource: {cpu: "3"}}, {name: z, minMember: 1, minResource: {cpu: "3"}}]}}
  - {name: x, app: job, requests: *size, spec: {nodeSelector: {x: "1"}}, annotations: {yunikorn.apache.org/task-group-name: x}}
  - {name: y, app: job, requests: *size, spec: {nodeSelector: {y: "1"}}, annotations: {yunikorn.apache.org/task-group-name: y}}
  - {name: z, app: job, requests: *size, spec: {nodeSelector: {z: "1"}}, annotations: {yunikorn.apache.org/task-group-name: z}}
  want: {any+x+y+z: {bound: 4}}
