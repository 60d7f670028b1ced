about: A task group with minMember 0, which KubeRay writes for minReplicas 0, leaves the rest a gang.
config:
  partitions:
  - name: default
    queues:
    - name: root
      submitacl: "*"
      queues:
      - {name: work}
      - {name: other}
nodes: [{name: n, cpu: 3}]
steps:
- pods:
  - {name: head, app: ray, queue: root.work, annotations: {yunikorn.apache.org/task-group-name: head, yunikorn.apache.org/task-groups: [{name: head, minMember: 1, minResource: {cpu: "1"}}, {name: cpu, minMember: 3, minResource: {cpu: "1"}}, {name: spare, minMember: 0, minResource: {cpu: "4"}}]}}
  - {name: worker, count: 3, app: ray, queue: root.work, annotations: {yunikorn.apache.org/task-group-name: cpu, yunikorn.apache.org/task-groups: [{name: head, minMember: 1, minResource: {cpu: "1"}}, {name: cpu, minMember: 3, minResource: {cpu: "1"}}, {name: spare, minMember: 0, minResource: {cpu: "4"}}]}}
  wait: 3
  want: {head+worker: {bound: 0, pending: 4}}
  within: 5
- nodes: {name: more, cpu: 1}
  want: {head+worker: {bound: 4}}
