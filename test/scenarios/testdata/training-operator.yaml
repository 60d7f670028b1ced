about: Kubeflow's training operator makes a job's pods only once its Volcano PodGroup has left Pending, and edits the minimum when the job is scaled.
config: {queues: [{name: default}]}
nodes: {name: n, count: 2, cpu: 1}
steps:
- crds: [scheduling.volcano.sh/v1beta1 PodGroup]
  objects: {apiVersion: scheduling.volcano.sh/v1beta1, kind: PodGroup, metadata: {name: mnist}, spec: {minMember: 3, minResources: {cpu: "3"}, queue: default}}
  want: {scheduling.volcano.sh/v1beta1 PodGroup mnist: {phase: Inqueue}}
  within: 40
  hold: 0
- pods:
  - {name: master, app: null, owner: &job {apiVersion: kubeflow.org/v1, kind: PyTorchJob, name: mnist, uid: j1, controller: true}, annotations: &master {scheduling.k8s.io/group-name: mnist, volcano.sh/task-spec: master}}
  - {name: worker, app: null, count: 2, owner: *job, annotations: &worker {scheduling.k8s.io/group-name: mnist, volcano.sh/task-spec: worker}}
  want: {master+worker: {pending: 3, message: gang of 3}}
  hold: 0
- nodes: {name: more, cpu: 1}
  want: {master+worker: {bound: 3}, scheduling.volcano.sh/v1beta1 PodGroup mnist: {phase: Running}}
  hold: 0
- objects: {apiVersion: scheduling.volcano.sh/v1beta1, kind: PodGroup, metadata: {name: mnist}, spec: {minMember: 4, minResources: {cpu: "4"}}}
  pods: {name: extra, app: null, owner: *job, annotations: *worker}
  want: {master+worker: {bound: 3}, extra: {pending: 1, unschedulable: 1}}
  hold: 0
- finish: {worker: all}
  want: {master+extra: {bound: 2}}
  hold: 0
# The last retries need no room for the workers that have succeeded.
- fail: {master: 1, extra: 1}
  pods:
  - {name: master2, app: null, owner: *job, annotations: *master}
  - {name: extra2, app: null, owner: *job, annotations: *worker}
  want: {master2+extra2: {bound: 2}, placeholders: {bound: 0, pending: 0}}
  hold: 0
