about: The replacements of a controller's self-bound pod over a limit are deleted every 10 s, not in a tight loop.
config: {queues: [{name: work, resources: {max: {vcore: 1}}}]}
nodes: {name: n, cpu: 8}
steps:
- pods: &replica
    name: replica
    queue: root.work
    requests: {cpu: 2}
    owner: {apiVersion: apps/v1, kind: ReplicaSet, name: web, uid: web, controller: true}
    spec: {nodeName: n-0, restartPolicy: Always}
  want: {replica: {evicted: 1}}
  hold: 0
- pods: *replica
  want: {replica: {bound: 1, evicted: 1}}
- want: {replica: {evicted: 2}}
  within: 6
