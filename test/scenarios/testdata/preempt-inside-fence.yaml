about: A fence keeps preemptors in but not out, and a queue with preemption disabled is shielded but may preempt.
config: {partitions: [{name: default, queues: [{name: root, submitacl: '*', queues: [
    {name: tenant, properties: {preemption.policy: fence}, queues: [{name: hog}, {name: owed, resources: {guaranteed: {vcore: 1}}, properties: {preemption.delay: 1s}}]}, {name: safe, resources: {guaranteed: {vcore: 1}}, properties: {preemption.policy: disabled, preemption.delay: 1s}}, {name: parent, properties: {preemption.policy: disabled}, queues: [{name: child}]}]}]}]}
nodes: {name: n, cpu: 5}
steps:
- pods: [{name: hog, count: 3, queue: root.tenant.hog}, {name: child, count: 2, queue: root.parent.child}]
  want: {hog+child: {bound: 5}}
- pods: [{name: owed, queue: root.tenant.owed}, {name: safe, queue: root.safe}]
  want: {owed+safe: {bound: 2}, hog: {evicted: 2}, child: {evicted: 0}}
