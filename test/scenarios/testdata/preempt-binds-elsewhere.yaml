about: A preemptor whose victim is slow to end takes other room as soon as there is some.
config: {partitions: [{name: default, queues: [{name: root, submitacl: '*', queues: [
    {name: busy}, {name: owed, resources: {guaranteed: {vcore: 2}}, properties: {preemption.delay: 1s}}]}]}]}
nodes: {name: n, cpu: 2}
steps:
- pods: {name: slow, count: 2, queue: root.busy, linger: 90}
  want: {slow: {bound: 2}}
- pods: {name: owed, queue: root.owed}
  want: {owed: {nominated: 1}, slow: {evicted: 1}}
- finish: {slow: 1}
  want: {owed: {at: {n-0: 1}}}
  within: 3
- pods: {name: owed, queue: root.owed}
  want: {owed: {nominated: 1}}
- nodes: {name: extra, cpu: 1}
  want: {owed: {at: {n-0: 1, extra-0: 1}}}
  within: 3
