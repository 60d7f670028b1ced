about: A LimitRange that admits a member's containers admits its placeholder, so the gang stays whole.
config: {queues: [{name: work}]}
nodes: {name: n, cpu: 5}
steps:
- objects: {apiVersion: v1, kind: LimitRange, metadata: {name: bounds}, spec: {limits: [{type: Container, max: {cpu: 2}}]}}
  pods:
    name: leader
    queue: root.work
    annotations: {scheduling.narwhal/min-members: "2"}
    spec:
      containers:
      - {name: main, image: none, resources: {limits: {cpu: 2}}}
      - {name: proxy, image: none, resources: {limits: {cpu: 1}}}
  want: {leader: {bound: 0, pending: 1}}
  within: 1
- nodes: {name: more, cpu: 5}
  want: {leader: {bound: 1}, placeholders: {bound: 1}}
