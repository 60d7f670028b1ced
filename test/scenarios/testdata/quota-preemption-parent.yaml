about: A parent splits its excess by usage above guarantee, and raising the max in time cancels the eviction.
config: &wide {partitions: [{name: default, preemption: {quotapreemptionenabled: true}, queues: [{name: root, submitacl: '*', queues: [
    {name: p, resources: {max: {vcore: 10}}, properties: {quota.preemption.delay: 5s}, queues: &leaves [{name: a, resources: {guaranteed: {vcore: 4}}}, {name: b}]}]}]}]}
nodes: {name: n, cpu: 16}
steps:
- pods: [{name: a, count: 6, queue: root.p.a}, {name: b, count: 4, queue: root.p.b}]
  want: {a+b: {bound: 10}}
- config: &narrow {partitions: [{name: default, preemption: {quotapreemptionenabled: true}, queues: [{name: root, submitacl: '*', queues: [
    {name: p, resources: {max: {vcore: 7}}, properties: {quota.preemption.delay: 5s}, queues: *leaves}]}]}]}
- config: *wide
  want: {a+b: {evicted: 0}}
  hold: 8
- config: *narrow
  restart: true
  want: {a: {evicted: 1}, b: {disrupted: 2}}
