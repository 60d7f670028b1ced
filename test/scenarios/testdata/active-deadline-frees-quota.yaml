about: A pod that its kubelet fails at its activeDeadlineSeconds frees its quota, and so does one that is terminated.
config: {queues: [{name: work, resources: {max: {vcore: 1}}}]}
nodes: {name: n, cpu: 4}
steps:
- pods:
  - {name: brief, queue: root.work, spec: {activeDeadlineSeconds: 3}}
  - {name: second, queue: root.work, annotations: {example.com/namespace: $NS}}
  - {name: third, queue: root.work}
  want: {brief: {failed: 1, reason: DeadlineExceeded}, second: {bound: 1, annotations: {example.com/namespace: scenario}}}
- terminate: {second: all}
  want: {second: {evicted: 1}, third: {bound: 1}}
