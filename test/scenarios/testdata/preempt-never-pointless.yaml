about: Nothing is evicted for a pod that never preempts, that a user limit holds, or that no victims make fit.
config: {partitions: [{name: default, queues: [{name: root, submitacl: '*', queues: [
    {name: q}, {name: owed, resources: {guaranteed: {vcore: 8}}, properties: {preemption.delay: 1s}, limits: [{limit: l, users: [ada], maxresources: {vcore: 1}}]}]}]}]}
nodes: {name: n, count: 2, cpu: 3}
steps:
- pods: [{name: alien, spec: {schedulerName: other, nodeName: n-0}}, {name: agent, queue: root.q, daemon: n-1}, {name: busy, count: 4, queue: root.q}]
  want: {busy: {bound: 4}}
- pods:
  - {name: ada, queue: root.owed, requests: {cpu: 2}, annotations: {yunikorn.apache.org/user.info: {user: ada, groups: [staff]}}}
  - {name: wide, queue: root.owed, requests: {cpu: 3}}
  - {name: picky, queue: root.owed, spec: {nodeSelector: {pool: none}}}
  - {name: low, queue: root.owed, priority: -1}
  want: {busy+agent+alien: {evicted: 0}, ada: {message: ada}, wide+picky+low: {unschedulable: 3}}
  hold: 20
