about: Short successful runs let a long pod use a reservation of its own queue, but not another queue's. Failed runs, and runs in another namespace, let it use neither.
config: {queues: [{name: work}, {name: other}]}
nodes: {name: n, cpu: 8}
steps:
- pods: &training
  - {name: success, queue: root.other, annotations: &ada {scheduling.narwhal/max-run-time: 72h, yunikorn.apache.org/user.info: {user: ada}}}
  - {name: crash, queue: root.work, annotations: &ben {scheduling.narwhal/max-run-time: 72h, yunikorn.apache.org/user.info: {user: ben}}}
  wait: 1
  finish: {success: 1}
  fail: {crash: 1}
- &again {pods: *training, wait: 1, finish: {success: 1}, fail: {crash: 1}}
- *again
- *again
- pods: {name: busy, queue: root.work, requests: {cpu: 4}, annotations: {scheduling.narwhal/max-run-time: 10m}}
  want: {busy: {bound: 1}}
  hold: 0
- pods: {name: wide, count: 2, priority: 10, queue: root.work, requests: {cpu: 4}, annotations: {scheduling.narwhal/min-members: "2"}}
  wait: 2
- pods:
  - {name: outsider, queue: root.other, annotations: *ada}
  - {name: crasher, queue: root.work, annotations: *ben}
  - {name: namesake, queue: root.work, namespace: far, annotations: *ada}
  want: {outsider: {bound: 0}, crasher: {bound: 0}, namesake: {bound: 0}}
- delete: {crasher: all, namesake: all}
  pods: {name: teammate, queue: root.work, annotations: *ada}
  want: {teammate: {bound: 1}, outsider: {bound: 0}}
