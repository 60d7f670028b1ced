about: A rejected gang does not fail the pods of another namespace that use the same application id.
config: {queues: [{name: work}]}
nodes: {name: n, cpu: 4}
steps:
- pods:
  - {name: rejected, app: train, namespace: far, queue: root.absent, annotations: {scheduling.narwhal/min-members: "2"}}
  - {name: unrelated, app: train, queue: root.work}
  want: {rejected: {failed: 1}, unrelated: {bound: 1}}
