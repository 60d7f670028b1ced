about: A gang whose pods are all deleted and made again under the same id does not start in part.
config:
  partitions:
  - name: default
    queues:
    - name: root
      submitacl: "*"
      queues:
      - {name: work}
      - {name: other}
nodes: [{name: n, count: 2, cpu: 2}]
steps:
- pods: {name: first, count: 4, app: train, queue: root.work, annotations: {yunikorn.apache.org/task-group-name: w, yunikorn.apache.org/task-groups: [{name: w, minMember: 4, minResource: {cpu: "1"}}]}}
  want: {first: {bound: 4}}
  hold: 0
- pods: {name: rival, count: 2, queue: root.other}
  delete: {first: all}
  want: {rival: {bound: 2}}
  hold: 0
- pods: {name: again, count: 4, app: train, queue: root.work, annotations: {yunikorn.apache.org/task-group-name: w, yunikorn.apache.org/task-groups: [{name: w, minMember: 4, minResource: {cpu: "1"}}]}}
  wait: 3
  want: {again: {bound: 0, pending: 4}}
  within: 5
- finish: {rival: all}
  want: {again: {bound: 4}}
