about: An update replaces a group's leader first, and the old workers go only after the new one has come. The group starts whole all the same, at its new size.
config: {queues: [{name: default}]}
nodes: {name: n, count: 3, cpu: 1}
steps:
# No server has the group of these StatefulSets, so no garbage collector misses them.
- pods:
  - name: old
    app: null
    owner: &leaders {apiVersion: apps.test/v1, kind: StatefulSet, name: llm, uid: s0, controller: true}
    labels: &leader {leaderworkerset.sigs.k8s.io/name: llm, leaderworkerset.sigs.k8s.io/group-index: "0", leaderworkerset.sigs.k8s.io/worker-index: "0"}
    annotations: &three {leaderworkerset.sigs.k8s.io/size: "3"}
  - name: workers
    app: null
    count: 2
    owner: {apiVersion: apps.test/v1, kind: StatefulSet, name: llm-0, uid: s1, controller: true}
    labels: &worker {leaderworkerset.sigs.k8s.io/name: llm, leaderworkerset.sigs.k8s.io/group-index: "0", leaderworkerset.sigs.k8s.io/worker-index: "1"}
    annotations: {<<: *three, leaderworkerset.sigs.k8s.io/leader-name: llm-0}
  want: {old+workers: {bound: 3}}
- delete: {old: 1}
  pods: {name: llm, app: null, owner: *leaders, labels: *leader, annotations: &four {leaderworkerset.sigs.k8s.io/size: "4"}}
  want: {llm: {pending: 1, message: gang of 4}, placeholders: {pending: 3}}
- restart: true
  want: {llm: {pending: 1, message: gang of 4}, placeholders: {pending: 3}}
- delete: {workers: all}
  want: {llm: {pending: 1}, placeholders: {pending: 3}}
- nodes: {name: more, cpu: 1}
  want: {llm: {bound: 1}, placeholders: {bound: 3}}
- pods: {name: workers2, app: null, count: 3, owner: {apiVersion: apps.test/v1, kind: StatefulSet, name: llm-0, uid: s2, controller: true}, labels: *worker, annotations: {<<: *four, leaderworkerset.sigs.k8s.io/leader-name: llm-0}}
  want: {llm+workers2: {bound: 4}, placeholders: {bound: 0, pending: 0}}
