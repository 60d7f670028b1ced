about: With exclusive topology, JobSet admits a Job's other pods only once its first is bound, and keeps each Job to a rack of its own. So each Job gets placeholders, also if its first pod comes late.
config: {queues: [{name: default}]}
nodes:
- {name: a, count: 3, cpu: 1, labels: {rack: a}}
- {name: b, count: 2, cpu: 1, labels: {rack: b}}
- {name: c, count: 3, cpu: 1, labels: {rack: c}}
steps:
- pods: {name: tenant, spec: {nodeSelector: {rack: c}}}
  want: {tenant: {bound: 1}}
- pods:
    name: first0
    app: null
    labels: &job0 {jobset.sigs.k8s.io/jobset-name: set, jobset.sigs.k8s.io/jobset-uid: s, jobset.sigs.k8s.io/job-key: k0}
    annotations: &exclusive {scheduling.narwhal/min-members: "6", alpha.jobset.sigs.k8s.io/exclusive-topology: rack}
    spec:
      affinity:
        podAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
          - {topologyKey: rack, labelSelector: {matchExpressions: [{key: jobset.sigs.k8s.io/job-key, operator: In, values: [k0]}]}}
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
          - {topologyKey: rack, labelSelector: {matchExpressions: [&any {key: jobset.sigs.k8s.io/job-key, operator: Exists}, {key: jobset.sigs.k8s.io/job-key, operator: NotIn, values: [k0]}]}}
  want: {first0: {pending: 1}, placeholders: {pending: 5}}
- pods:
    name: first1
    app: null
    labels: &job1 {jobset.sigs.k8s.io/jobset-name: set, jobset.sigs.k8s.io/jobset-uid: s, jobset.sigs.k8s.io/job-key: k1}
    annotations: *exclusive
    spec:
      affinity:
        podAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
          - {topologyKey: rack, labelSelector: {matchExpressions: [{key: jobset.sigs.k8s.io/job-key, operator: In, values: [k1]}]}}
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
          - {topologyKey: rack, labelSelector: {matchExpressions: [*any, {key: jobset.sigs.k8s.io/job-key, operator: NotIn, values: [k1]}]}}
  want: {first0+first1: {pending: 2}, placeholders: {pending: 4}}
- restart: true
  want: {first0+first1: {pending: 2, message: cannot start yet}, placeholders: {pending: 4}}
- finish: {tenant: 1}
  want: {first0+first1: {bound: 2}, placeholders: {bound: 4, pending: 0}}
- pods:
  - {name: rest0, app: null, count: 2, labels: *job0, annotations: *exclusive}
  - {name: rest1, app: null, count: 2, labels: *job1, annotations: *exclusive}
  want: {rest0+rest1: {bound: 4}, placeholders: {bound: 0, pending: 0}}
