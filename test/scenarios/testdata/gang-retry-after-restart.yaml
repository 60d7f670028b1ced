about: Members that have succeeded still count after the scheduler restarts, until their objects are gone.
config: {queues: [{name: default}]}
nodes: {name: n, cpu: 3}
steps:
- pods: {name: index, count: 3, app: job, annotations: &three {scheduling.narwhal/min-members: "3"}}
  want: {index: {bound: 3}}
  hold: 0
- finish: {index: 2}
  fail: {index: 1}
  pods: {name: tenant, count: 2}
  restart: true
- pods: {name: retry, app: job, annotations: *three}
  want: {retry: {bound: 1}, placeholders: {bound: 0, pending: 0}}
- delete: {index: all, retry: all}
- pods: {name: anew, app: job, annotations: *three}
  want: {anew: {bound: 0, pending: 1}}
