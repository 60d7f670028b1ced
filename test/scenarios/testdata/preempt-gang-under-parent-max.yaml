about: A gang that its parent's max holds back evicts from a sibling, for its missing members too.
config: {partitions: [{name: default, queues: [{name: root, submitacl: '*', queues: [
    {name: dept, resources: {max: {vcore: 4}}, queues: [{name: hog}, {name: owed, resources: {guaranteed: {vcore: 3}}, properties: {preemption.delay: 1s}}]}]}]}]}
nodes: {name: n, count: 2, cpu: 8}
steps:
- pods: {name: hog, count: 4, queue: root.dept.hog}
- pods: {name: driver, queue: root.dept.owed, annotations: {yunikorn.apache.org/task-group-name: driver,
    yunikorn.apache.org/task-groups: [{name: driver, minMember: 1, minResource: {cpu: "1"}}, {name: worker, minMember: 2, minResource: {cpu: "1"}}]}}
  want: {driver: {bound: 1}, placeholders: {bound: 2}, hog: {evicted: 3}}
  within: 6
