about: The last member of a gang is retried after the Job's back-off, when the others have succeeded.
config:
  partitions:
  - name: default
    queues:
    - name: root
      submitacl: "*"
      queues:
      - {name: work}
      - {name: other}
nodes: [{name: n, count: 3, cpu: 2}]
steps:
- pods: {name: index, count: 3, app: job, queue: root.work, requests: {cpu: 2}, annotations: {scheduling.narwhal/min-members: "3"}}
  want: {index: {bound: 3}}
  hold: 0
- finish: {index: 2}
  pods: {name: tenant, count: 2, queue: root.other, requests: {cpu: 2}}
  want: {tenant: {bound: 2}}
  hold: 0
- delete: {index: 1}
  wait: 40
- pods: {name: retry, app: job, queue: root.work, requests: {cpu: 2}, annotations: {scheduling.narwhal/min-members: "3"}}
  want: {retry: {bound: 1}, placeholders: {bound: 0, pending: 0}}
