about: A preemptor whose nominated node is lost evicts again elsewhere.
config:
  partitions:
  - name: default
    queues:
    - name: root
      submitacl: "*"
      queues:
      - {name: borrower}
      - {name: owner, resources: {guaranteed: {vcore: 4}}, properties: {preemption.delay: 1s}}
nodes: [{name: a, cpu: 2}, {name: b, cpu: 2}]
steps:
- pods:
  - {name: cheap, queue: root.borrower, priority: -20, requests: {cpu: 2}, linger: 900, spec: {nodeSelector: {kubernetes.io/hostname: a-0}}}
  - {name: dearer, queue: root.borrower, priority: -10, requests: {cpu: 2}, spec: {nodeSelector: {kubernetes.io/hostname: b-0}}}
  want: {cheap+dearer: {bound: 2}}
  hold: 0
- pods: {name: due, queue: root.owner, requests: {cpu: 2}}
  want: {due: {nominated: 1}, cheap: {evicted: 1}, dearer: {bound: 1}}
  hold: 0
- remove_nodes: a-0
  want: {due: {at: {b-0: 1}}, dearer: {evicted: 1}}
  within: 70
