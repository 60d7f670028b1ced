about: With LeaderReady, the leader is all that is known of a group. Task groups on its templates say what unlike workers will need, and each group stays a gang of its own.
config: {queues: [{name: default}]}
nodes: [{name: large, count: 2, cpu: 4}, {name: small, count: 2, cpu: 1}]
steps:
- pods:
  - name: lead0
    app: null
    requests: {cpu: 4}
    labels: {leaderworkerset.sigs.k8s.io/name: llm, leaderworkerset.sigs.k8s.io/group-index: "0", leaderworkerset.sigs.k8s.io/worker-index: "0"}
    annotations: &leader
      leaderworkerset.sigs.k8s.io/size: "3"
      yunikorn.apache.org/task-group-name: leader
      yunikorn.apache.org/task-groups: &groups [{name: leader, minMember: 1, minResource: {cpu: "4"}}, {name: worker, minMember: 2, minResource: {cpu: "1"}}]
  want: {lead0: {bound: 1}, placeholders: {bound: 2}}
- pods:
  - name: work0
    app: null
    count: 2
    labels: {leaderworkerset.sigs.k8s.io/name: llm, leaderworkerset.sigs.k8s.io/group-index: "0", leaderworkerset.sigs.k8s.io/worker-index: "1"}
    annotations: {leaderworkerset.sigs.k8s.io/size: "3", yunikorn.apache.org/task-group-name: worker, yunikorn.apache.org/task-groups: *groups}
  - name: lead1
    app: null
    requests: {cpu: 4}
    labels: {leaderworkerset.sigs.k8s.io/name: llm, leaderworkerset.sigs.k8s.io/group-index: "1", leaderworkerset.sigs.k8s.io/worker-index: "0"}
    annotations: *leader
  want: {work0: {bound: 2}, lead1: {pending: 1}, placeholders: {bound: 0, pending: 2}}
