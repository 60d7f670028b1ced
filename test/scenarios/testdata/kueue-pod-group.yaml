about: A Kueue pod group holds nothing while a member is gated, and then starts whole.
config: {queues: [{name: default}]}
nodes: {name: n, cpu: 3}
steps:
- pods:
  - {name: open, app: null, count: 2, labels: &group {kueue.x-k8s.io/pod-group-name: trio}, annotations: &count {kueue.x-k8s.io/pod-group-total-count: "3"}}
  - {name: gated, app: null, labels: *group, annotations: *count, spec: {schedulingGates: [{name: kueue.x-k8s.io/admission}]}}
  - {name: other, count: 3}
  want: {open+gated: {bound: 0}, other: {bound: 3}, placeholders: {bound: 0, pending: 0}}
- patch: {gated: {spec: {schedulingGates: null}}}
  finish: {other: 2}
  want: {open+gated: {bound: 0, pending: 3, unschedulable: 3}}
- finish: {other: all}
  want: {open+gated: {bound: 3}}
