about: A cordoned node takes the pods that tolerate node.kubernetes.io/unschedulable and no others.
config:
  partitions:
  - name: default
    queues:
    - name: root
      submitacl: "*"
      queues:
      - {name: work}
      - {name: other}
nodes:
- {name: sick, cpu: 4, spec: {unschedulable: true, taints: [{key: node.kubernetes.io/unschedulable, effect: NoSchedule}]}}
steps:
- pods:
  - {name: plain, queue: root.work}
  - {name: agent, queue: root.work, daemon: sick-0, spec: {tolerations: [{key: node.kubernetes.io/unschedulable, operator: Exists, effect: NoSchedule}]}}
  - name: probe
    queue: root.work
    spec:
      nodeSelector: {kubernetes.io/hostname: sick-0}
      tolerations: [{key: node.kubernetes.io/unschedulable, operator: Exists, effect: NoSchedule}]
  want: {plain: {pending: 1}, agent: {bound: 1}, probe: {bound: 1}}
  within: 10
