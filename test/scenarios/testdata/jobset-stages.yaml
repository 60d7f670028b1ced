about: The Jobs of a JobSet that depend on others are a gang of their own, for which the earlier stage does not count, running or succeeded.
config: {queues: [{name: default}]}
nodes: {name: n, count: 3, cpu: 1}
steps:
- pods: {name: load, app: null, count: 2, labels: &set {jobset.sigs.k8s.io/jobset-name: set, jobset.sigs.k8s.io/jobset-uid: s}, annotations: {scheduling.narwhal/min-members: "2"}}
  want: {load: {bound: 2}}
- pods: {name: train, app: null, count: 4, labels: *set, annotations: {scheduling.narwhal/min-members: "4"}}
  want: {train: {pending: 4}}
- finish: {load: all}
  want: {train: {pending: 4, message: gang of 4}}
- nodes: {name: more, cpu: 1}
  want: {train: {bound: 4}}
