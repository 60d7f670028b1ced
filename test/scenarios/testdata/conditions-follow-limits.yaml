about: Pods stop and start signalling the autoscaler as quota is taken and given back.
config: {partitions: [{name: default, queues: [{name: root, submitacl: '*', queues: [
    {name: q, resources: {max: {vcore: 3}}}]}]}]}
nodes: {name: n, cpu: 8}
steps:
- pods: {name: picky, count: 3, queue: root.q, spec: {nodeSelector: {pool: none}}}
  want: {picky: {unschedulable: 3, message: selector}}
- {pods: {name: easy, count: 2, queue: root.q}, want: {easy: {bound: 2}, picky: {unschedulable: 1, explained: 3}}}
- {pods: {name: easy, queue: root.q}, want: {picky: {unschedulable: 0, message: root.q}}}
- {finish: {easy: all}, want: {picky: {unschedulable: 3}}}
