about: A member larger than declared does not hold back a gang that has enough others.
config: {partitions: [{name: default, queues: [{name: root, submitacl: '*', queues: [
    {name: q}]}]}]}
nodes: {name: n, cpu: 4}
steps:
- pods:
  - {name: big, app: job, queue: root.q, requests: {cpu: 8}, annotations: &gang {yunikorn.apache.org/task-group-name: all,
    yunikorn.apache.org/task-groups: [{name: all, minMember: 2, minResource: {cpu: "1"}}]}}
  - {name: ok, app: job, count: 2, queue: root.q, annotations: *gang}
  want: {ok: {bound: 2}, big: {pending: 1}}
