about: After a restart an application is in its queue again, although only one of the pods of its first second names it.
config: {partitions: [{name: default, queues: [{name: root, submitacl: '*', queues: [
    {name: q, resources: {max: {vcore: 2}}}, {name: default}]}]}]}
nodes: {name: n, cpu: 8}
steps:
- pods: [{name: master, app: job, queue: root.q}, {name: helper, app: job, count: 3}]
  want: {master+helper: {bound: 2}}
- restart: true
  want: {master+helper: {bound: 2, pending: 2}}
