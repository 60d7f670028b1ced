about: A RayJob without an id is one gang, although a RayCluster owns most of its pods and a Job, made once they are ready, owns the submitter.
config: {queues: [{name: default}]}
nodes: {name: n, count: 3, cpu: 1}
steps:
- pods:
  - name: head
    app: null
    owner: &cluster {apiVersion: ray.io/v1, kind: RayCluster, name: tune-vnzlx, uid: c1, controller: true}
    annotations: &head
      yunikorn.apache.org/task-group-name: headgroup
      yunikorn.apache.org/task-groups: &groups
      - {name: headgroup, minMember: 1, minResource: {cpu: "1"}}
      - {name: workers, minMember: 2, minResource: {cpu: "1"}}
      - {name: submittergroup, minMember: 1, minResource: {cpu: "1"}}
  - {name: worker, app: null, count: 2, owner: *cluster, annotations: &worker {yunikorn.apache.org/task-group-name: workers, yunikorn.apache.org/task-groups: *groups}}
  want: {head+worker: {pending: 3}, placeholders: {pending: 1}}
- nodes: {name: more, cpu: 1}
  want: {head+worker: {bound: 3}, placeholders: {bound: 1}}
# No server has the group of this Job, so no garbage collector misses it.
- pods:
    name: submitter
    app: null
    owner: {apiVersion: batch.test/v1, kind: Job, name: tune, uid: j1, controller: true}
    annotations: {yunikorn.apache.org/task-group-name: submittergroup, yunikorn.apache.org/task-groups: *groups}
  want: {submitter: {bound: 1}, placeholders: {bound: 0, pending: 0}}
# A retry gets another cluster, whose pods may come before the first one's go.
- fail: {submitter: 1}
  pods:
  - {name: head2, app: null, owner: &retry {apiVersion: ray.io/v1, kind: RayCluster, name: tune-q67d5, uid: c2, controller: true}, annotations: *head}
  - {name: worker2, app: null, count: 2, owner: *retry, annotations: *worker}
  want: {head2+worker2: {pending: 3}}
- delete: {head: all, worker: all}
  want: {head2+worker2: {bound: 3}, placeholders: {bound: 1, pending: 0}}
