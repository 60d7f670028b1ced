about: A RayCluster that is recreated under its name and id starts whole, at its new size, even if its pods come before the old ones go. KubeRay's task groups leave out the init container that it adds to workers.
config: {queues: [{name: default}]}
nodes: {name: n, count: 3, cpu: 1, memory: 1Gi}
steps:
- pods:
  - name: head
    app: tune
    owner: &first {apiVersion: ray.io/v1, kind: RayCluster, name: tune, uid: c1, controller: true}
    annotations:
      yunikorn.apache.org/task-group-name: headgroup
      yunikorn.apache.org/task-groups: &small [{name: headgroup, minMember: 1, minResource: {cpu: "1"}}, {name: workers, minMember: 1, minResource: {cpu: "1"}}]
  - name: worker
    app: tune
    owner: *first
    annotations: {yunikorn.apache.org/task-group-name: workers, yunikorn.apache.org/task-groups: *small}
    spec: &waits {initContainers: [{name: wait, image: none, resources: {requests: {cpu: 200m, memory: 256Mi}}}]}
  want: {head+worker: {bound: 2}}
- pods:
  - name: head2
    app: tune
    owner: &second {apiVersion: ray.io/v1, kind: RayCluster, name: tune, uid: c2, controller: true}
    annotations:
      yunikorn.apache.org/task-group-name: headgroup
      yunikorn.apache.org/task-groups: &large [{name: headgroup, minMember: 1, minResource: {cpu: "1"}}, {name: workers, minMember: 3, minResource: {cpu: "1"}}]
  - {name: worker2, app: tune, count: 3, owner: *second, annotations: {yunikorn.apache.org/task-group-name: workers, yunikorn.apache.org/task-groups: *large}, spec: *waits}
  want: {head2+worker2: {pending: 4, message: gang of 4}}
- restart: true
  want: {head2+worker2: {pending: 4, message: gang of 4}}
- delete: {head: all, worker: all}
  want: {head2+worker2: {pending: 4}}
- nodes: {name: more, cpu: 1, memory: 1Gi}
  want: {head2+worker2: {bound: 4}, placeholders: {bound: 0, pending: 0}}
