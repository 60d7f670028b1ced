about: A reservation keeps freed room for its pod, and ends when the pod binds elsewhere.
config: {partitions: [{name: default, queues: [{name: root, submitacl: '*', queues: [
    {name: q}]}]}]}
nodes: {name: n, count: 2, cpu: 4}
steps:
- pods: {name: busy, count: 4, queue: root.q}
- {pods: {name: large, queue: root.q, requests: {cpu: 4}}, wait: 4}
- pods: {name: small, count: 4, queue: root.q}
  want: {small: {at: {n-1: 2}, unschedulable: 2}}
- finish: {busy: 1}
  want: {small: {bound: 2}}
- nodes: {name: extra, cpu: 4}
  want: {large: {at: {extra-0: 1}}, small: {bound: 4}}
