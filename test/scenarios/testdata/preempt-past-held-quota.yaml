about: A gang that waits for a parent's quota does not keep a sibling from its guarantee.
config: {partitions: [{name: default, queues: [{name: root, submitacl: '*', queues: [
    {name: dept, resources: {max: {vcore: 4}}, queues: [{name: hog}, {name: crew}, {name: owed, resources: {guaranteed: {vcore: 1}}, properties: {preemption.delay: 1s}}]}]}]}]}
nodes: {name: n, cpu: 16}
steps:
- pods: [{name: hog, count: 4, queue: root.dept.hog}, {name: g, count: 3, queue: root.dept.crew, annotations: {yunikorn.apache.org/task-group-name: all,
    yunikorn.apache.org/task-groups: [{name: all, minMember: 3, minResource: {cpu: "1"}}]}}]
  want: {hog: {bound: 4}}
- finish: {hog: 1}
  pods: {name: owed, queue: root.dept.owed}
  want: {owed: {bound: 1}, hog: {evicted: [0, 1]}}
