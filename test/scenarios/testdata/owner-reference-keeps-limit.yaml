about: An owner reference does not exempt a pod from runtime.max, unless the pod was a DaemonSet's when it was bound.
config: {queues: [{name: work, properties: {runtime.max: 10s}}]}
nodes: {name: n, cpu: 8}
steps:
- pods:
  - {name: other-group, queue: root.work, owner: {apiVersion: example.com/v1, kind: DaemonSet, name: x, uid: x}}
  - {name: not-pinned, queue: root.work, owner: {apiVersion: apps/v1, kind: DaemonSet, name: x, uid: x}}
  - {name: node-owned, queue: root.work, owner: {apiVersion: v1, kind: Node, name: n-0, uid: x}}
  - name: edited
    queue: root.work
    spec: {affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [{matchFields: [{key: metadata.name, operator: In, values: [n-0]}]}]}}}}
  - {name: agent, queue: root.work, daemon: n-0}
  want: {other-group+not-pinned+node-owned+edited+agent: {bound: 5}}
  hold: 0
- patch: {edited: {metadata: {ownerReferences: [{apiVersion: apps/v1, kind: DaemonSet, name: x, uid: x}]}}}
  restart: true
  want: {other-group+not-pinned+node-owned+edited: {bound: 0}, agent: {bound: 1}}
