about: Priorities are compared after offsets, and a priority fence exposes all of its queue or none.
config: {partitions: [{name: default, queues: [{name: root, submitacl: '*', queues: [
    {name: up, properties: {priority.offset: "50"}}, {name: open, properties: {priority.policy: fence}}, {name: shut, properties: {priority.policy: fence, priority.offset: "50"}}, {name: owed, resources: {guaranteed: {vcore: 3}}, properties: {preemption.delay: 1s}}]}]}]}
nodes: {name: n, cpu: 3}
steps:
- pods: [{name: up, queue: root.up}, {name: open, queue: root.open, priority: 900}, {name: shut, queue: root.shut, priority: -5}]
  want: {up+open+shut: {bound: 3}}
- pods: {name: low, count: 2, queue: root.owed, priority: 10}
  want: {low: {bound: 1}, open: {evicted: 1}, up+shut: {evicted: 0}}
- delete: {low: all}
  pods: {name: high, requests: {cpu: 3}, queue: root.owed, priority: 50}
  want: {high: {bound: 1}, up+shut: {evicted: 2}}
