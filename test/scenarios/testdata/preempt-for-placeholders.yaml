about: A driver's gang evicts for its missing members too, and they keep the room across a restart.
config: {partitions: [{name: default, queues: [{name: root, submitacl: '*', queues: [
    {name: q}, {name: owed, resources: {guaranteed: {vcore: 3}}, properties: {preemption.delay: 1s}}]}]}]}
nodes: {name: n, count: 2, cpu: 2}
steps:
- pods: {name: busy, count: 4, queue: root.q, linger: 6}
  want: {busy: {bound: 4}}
- pods: {name: driver, app: job, queue: root.owed, annotations: {yunikorn.apache.org/task-group-name: driver,
    yunikorn.apache.org/task-groups: [{name: driver, minMember: 1, minResource: {cpu: "1"}}, {name: worker, minMember: 2, minResource: {cpu: "1"}}]}}
  want: {driver+placeholders: {nominated: 3}, busy: {evicted: 3}}
  hold: 0
- pods: {name: again, count: 3, queue: root.q}
  restart: true
  want: {driver: {bound: 1}, placeholders: {bound: 2}, busy: {evicted: 3}, again: {bound: 0, evicted: 0}}
- restart: true
  pods: {name: worker, app: job, count: 2, annotations: {yunikorn.apache.org/task-group-name: worker}}
  want: {worker: {bound: 2}, placeholders: {bound: 0}, again: {bound: 0}}
