about: A JobSet's failure policy recreates each Job as soon as that one has gone. The next attempt starts whole, and neither the running nor the succeeded pods of the last count for it.
config: {queues: [{name: default}]}
nodes: {name: n, count: 3, cpu: 1}
steps:
# No server has the group of these Jobs, so no garbage collector misses them.
- pods:
    name: first
    app: null
    count: 3
    owner: {apiVersion: batch.test/v1, kind: Job, name: set-w-0, uid: j1, controller: true}
    labels: {jobset.sigs.k8s.io/jobset-name: set, jobset.sigs.k8s.io/jobset-uid: s, jobset.sigs.k8s.io/restart-attempt: "0"}
    annotations: &three {scheduling.narwhal/min-members: "3"}
  want: {first: {bound: 3}}
- finish: {first: 1}
  fail: {first: 1}
  pods:
    name: second
    app: null
    count: 3
    owner: {apiVersion: batch.test/v1, kind: Job, name: set-w-1, uid: j2, controller: true}
    labels: {jobset.sigs.k8s.io/jobset-name: set, jobset.sigs.k8s.io/jobset-uid: s, jobset.sigs.k8s.io/restart-attempt: "1"}
    annotations: *three
  want: {first: {bound: 1}, second: {pending: 3, message: gang of 3}}
- delete: {first: 1}
  want: {second: {bound: 3}}
