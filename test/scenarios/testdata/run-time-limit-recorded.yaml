about: Neither raising a limit, nor raising a lowered one again, nor posing as a placeholder gives a pod more time after a restart.
config: {queues: [{name: work}, {name: short, properties: {runtime.max: 15s}}]}
nodes: {name: n, cpu: 8}
steps:
- pods:
  - {name: raised, queue: root.work, annotations: {scheduling.narwhal/max-run-time: 15s}}
  - {name: lowered, queue: root.work, annotations: {scheduling.narwhal/max-run-time: 1h}}
  - {name: added, queue: root.work}
  - {name: disguised, queue: root.work, annotations: {scheduling.narwhal/max-run-time: 15s}}
  - {name: adopted, queue: root.short}
  - {name: plain, queue: root.work, annotations: {scheduling.narwhal/max-run-time: 1h}}
  want: {raised+lowered+added+disguised+adopted+plain: {bound: 6}}
  hold: 0
- patch:
    lowered: {metadata: {annotations: {scheduling.narwhal/max-run-time: 15s}}}
    added: {metadata: {annotations: {scheduling.narwhal/max-run-time: 15s}}}
  wait: 2
- patch:
    raised: {metadata: {annotations: {scheduling.narwhal/max-run-time: 500h}}}
    lowered: {metadata: {annotations: {scheduling.narwhal/max-run-time: 1h}}}
    added: {metadata: {annotations: {scheduling.narwhal/max-run-time: null}}}
    disguised: {metadata: {annotations: {yunikorn.apache.org/placeholder: "true", yunikorn.apache.org/task-group-name: all}}}
    adopted: {metadata: {ownerReferences: [{apiVersion: apps/v1, kind: DaemonSet, name: agent, uid: agent, controller: true}]}}
  restart: true
  want: {raised: {bound: 0}, lowered: {bound: 0}, added: {bound: 0}, disguised: {bound: 0}, adopted: {bound: 0}, plain: {bound: 1}}
