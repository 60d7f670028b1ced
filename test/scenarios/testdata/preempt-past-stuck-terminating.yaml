about: A preemptor does not wait for ever on a pod that is stuck terminating.
config:
  partitions:
  - name: default
    queues:
    - name: root
      submitacl: "*"
      queues:
      - {name: borrower}
      - {name: owner, resources: {guaranteed: {vcore: 4}}, properties: {preemption.delay: 1s}}
nodes: [{name: n, count: 2, cpu: 2}]
steps:
- pods:
  - {name: zombie, queue: root.borrower, priority: -20, requests: {cpu: 2}, linger: 9000, spec: {terminationGracePeriodSeconds: 1}}
  - {name: alive, queue: root.borrower, priority: -10, requests: {cpu: 2}}
  want: {zombie+alive: {bound: 2}}
  hold: 0
- pods: {name: passer, queue: root.owner, requests: {cpu: 2}}
  want: {zombie: {evicted: 1}}
  hold: 0
- delete: {passer: all}
  wait: 5
- pods: {name: due, queue: root.owner, requests: {cpu: 2}}
  want: {due: {bound: 1}, alive: {evicted: 1}}
  within: 150
