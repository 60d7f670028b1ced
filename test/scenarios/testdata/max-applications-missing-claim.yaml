about: An application whose only pod lacks its volume claim asks for nothing, and gives up its slot.
config: {partitions: [{name: default, queues: [{name: root, submitacl: '*', queues: [
    {name: q, maxapplications: 1}]}]}]}
nodes: {name: n, cpu: 4}
steps:
- pods:
  - {name: runs, app: a, queue: root.q}
  - {name: lacks, app: a, queue: root.q, spec: {volumes: [{name: v, persistentVolumeClaim: {claimName: none}}]}}
  - {name: b, queue: root.q}
  want: {runs: {bound: 1}, lacks+b: {pending: 2}}
- {finish: {runs: 1}, want: {b: {bound: 1}}}
