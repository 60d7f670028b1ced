about: Within a namespace, an application id passes no ACL. A driver's executors join it as the account that it runs as.
config:
  partitions:
  - name: default
    queues:
    - name: root
      queues:
      - {name: owner, submitacl: mira, resources: {max: {vcore: 3}}}
      - {name: other, submitacl: noor, resources: {max: {vcore: 1}}}
nodes: {name: n, cpu: 16}
steps:
- pods: {name: driver, app: etl, queue: root.owner, annotations: {yunikorn.apache.org/user.info: {user: mira}}, spec: {serviceAccountName: spark}}
  want: {driver: {bound: 1}}
  hold: 0
- pods:
  - {name: denied, app: etl, queue: root.owner, annotations: {yunikorn.apache.org/user.info: {user: noor}}}
  - {name: other-account, app: etl, annotations: {yunikorn.apache.org/user.info: {user: "system:serviceaccount:$NS:web"}}}
  - {name: own, app: etl, count: 2, queue: root.other, annotations: {yunikorn.apache.org/user.info: {user: noor}}}
  - {name: executor, app: etl, count: 3, annotations: {yunikorn.apache.org/user.info: {user: "system:serviceaccount:$NS:spark"}}}
  want: {denied+other-account: {failed: 2}, own: {bound: 1, pending: 1}, executor: {bound: 2, pending: 1}}
- restart: true
  want: {own: {bound: 1, pending: 1}, executor: {bound: 2, pending: 1}}
