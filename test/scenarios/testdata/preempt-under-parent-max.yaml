about: A queue that its parent's max holds below its guarantee evicts from a sibling, and from nobody outside.
config: {partitions: [{name: default, queues: [{name: root, submitacl: '*', queues: [
    {name: out}, {name: dept, resources: {max: {vcore: 4}}, queues: [{name: hog}, {name: owed, resources: {guaranteed: {vcore: 2}}, properties: {preemption.delay: 1s}}]}]}]}]}
nodes: {name: n, count: 2, cpu: 8}
steps:
- pods: [{name: hog, count: 4, queue: root.dept.hog, linger: 2}, {name: out, count: 2, queue: root.out}]
  want: {hog+out: {bound: 6}}
- pods: [{name: owed, count: 3, queue: root.dept.owed}, {name: again, count: 2, queue: root.dept.hog}]
  want: {owed: {bound: 2, unschedulable: 0}, hog: {evicted: 2}, out: {evicted: 0}, again: {bound: 0}}
  within: 8
