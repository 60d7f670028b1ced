about: Freed resources are briefly reserved for a pending pod of another scheduler, if it fits and has no lower priority.
config: {queues: [{name: work}]}
nodes: {name: n, cpu: 2}
steps:
- pods:
  - {name: first, queue: root.work, requests: {cpu: 2}}
  - {name: second, queue: root.work, requests: {cpu: 2}}
  - {name: third, queue: root.work, requests: {cpu: 2}}
  - {name: lower-priority, priority: -1, spec: {schedulerName: default-scheduler}}
  - {name: too-large, requests: {cpu: 3}, spec: {schedulerName: default-scheduler}}
  - {name: other-nodes, spec: {schedulerName: default-scheduler, nodeSelector: {zone: absent}}}
  want: {first: {bound: 1}}
- finish: {first: all}
  want: {second: {bound: 1}}
  within: 0.75
  hold: 0
- pods: {name: foreign, spec: {schedulerName: default-scheduler}}
  finish: {second: all}
  wait: 1
  want: {third: {pending: 1}}
  within: 0
  hold: 0
- want: {third: {bound: 1}}
  within: 2
