about: Self-bound pods start no application past maxapplications, even beside a deleted pod that still terminates.
config: {queues: [{name: work, maxapplications: 1}]}
nodes: {name: n, cpu: 8}
steps:
- pods:
  - {name: first, count: 2, queue: root.work, spec: {nodeName: n-0}}
  - {name: second, count: 2, queue: root.work, linger: 4, spec: {nodeName: n-0}}
  want: {first: {bound: 2}, second: {evicted: 2}}
  hold: 0
- pods: {name: second, queue: root.work, spec: {nodeName: n-0}}
  want: {first: {bound: 2}, second: {evicted: 3}}
