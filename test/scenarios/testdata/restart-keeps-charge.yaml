about: Neither new labels on a bound pod nor new placement rules move its charge at a restart.
config: {queues: [{name: work, resources: {max: {vcore: 2}}}, {name: other}]}
nodes: {name: n, cpu: 8}
steps:
- pods:
  - {name: scheduled, queue: root.work}
  - {name: self-bound, queue: root.work, spec: {nodeName: n-0}}
  - {name: pending, queue: root.work}
  want: {scheduled+self-bound: {bound: 2}, pending: {pending: 1}}
- patch:
    scheduled: {metadata: {labels: {yunikorn.apache.org/queue: root.other, yunikorn.apache.org/app-id: renamed}}}
    self-bound: {metadata: {labels: {yunikorn.apache.org/queue: root.absent}}}
  restart: true
  want: {scheduled+self-bound: {bound: 2}, pending: {pending: 1}}
- config:
    partitions:
    - name: default
      placementrules: [{name: fixed, value: root.other, filter: {type: allow, users: [nobody]}}, {name: provided}]
      queues: [{name: root, submitacl: "*", queues: [{name: work, resources: {max: {vcore: 2}}}, {name: other}]}]
  restart: true
  pods: {name: late, queue: root.work, annotations: {yunikorn.apache.org/user.info: {user: mira}}}
  want: {scheduled+self-bound: {bound: 2}, late: {pending: 1}}
