about: The running pods of a removed queue are still one application after a restart.
config: {queues: [{name: old}, {name: default, maxapplications: 2}]}
nodes: {name: n, cpu: 8}
steps:
- pods: {name: running, count: 3, queue: root.old}
  want: {running: {bound: 3}}
  hold: 0
- config: {queues: [{name: default, maxapplications: 2}]}
  restart: true
  pods: [{name: second, queue: root.default}, {name: third, queue: root.default}]
  want: {running+second: {bound: 4}, third: {pending: 1}}
