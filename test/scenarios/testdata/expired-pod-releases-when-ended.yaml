about: A pod at its limit keeps its quota until it has ended, across a restart, and is deleted only if its kubelet does not act.
config: {queues: [{name: work, resources: {max: {vcore: 2}}}]}
nodes: {name: n, cpu: 4}
steps:
- pods:
  - {name: slow, queue: root.work, linger: 20, annotations: {scheduling.narwhal/max-run-time: 3s}}
  - {name: unresponsive, queue: root.work, linger: 9000, annotations: {scheduling.narwhal/max-run-time: 3s}}
  - {name: next, queue: root.work}
  wait: 5
  restart: true
  want: {slow+unresponsive: {bound: 2}, next: {pending: 1}}
  hold: 5
- want: {slow: {failed: 1, reason: DeadlineExceeded}, next: {bound: 1}, unresponsive: {bound: 1}}
- want: {slow: {failed: 1}, unresponsive: {evicted: 1, disrupted: 0}}
  within: 100
