about: An application whose pods find no node rests for the delay, while others go on.
config: {partitions: [{name: default, queues: [{name: root, submitacl: '*', queues: [
    {name: q, properties: {application.unschedasks.backoff: "2", application.unschedasks.backoff.delay: 10s}}]}]}]}
steps:
- {pods: [{name: many, count: 2, queue: root.q}, {name: one, queue: root.q}], wait: 1}
- nodes: {name: n, cpu: 4}
  want: {many: {explained: 2, unschedulable: 0}, one: {bound: 1}}
- want: {many: {bound: 2}}
  within: 6
