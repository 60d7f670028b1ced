about: A self-bound pod is checked once, against its user's limits too, and gains nothing from a queue that does not exist.
config:
  queues:
  - {name: work, resources: {max: {vcore: 4}}, limits: [{limit: small, users: [mira], maxresources: {vcore: 1}}]}
nodes: {name: n, cpu: 32}
steps:
- pods:
  - {name: too-large, queue: root.work, requests: {cpu: 6}, linger: 20, spec: {nodeName: n-0}}
  - {name: accepted, queue: root.work, requests: {cpu: 2}, spec: {nodeName: n-0}}
  - {name: limited, count: 2, queue: root.work, annotations: {yunikorn.apache.org/user.info: {user: mira}}, spec: {nodeName: n-0}}
  - {name: helper, queue: root.absent, requests: {cpu: 100m}, spec: {nodeName: n-0}}
  - {name: unqueued, queue: root.absent, requests: {cpu: 6}, spec: {nodeName: n-0}}
  want: {too-large+unqueued: {evicted: 2}, accepted+helper: {bound: 2}, limited: {bound: 1, evicted: 1}}
- config: {queues: [{name: work, resources: {max: {vcore: 1}}}]}
  restart: true
  pods: {name: debug, queue: root.work, requests: {}, spec: {nodeName: n-0}}
  want: {accepted+helper+debug: {bound: 3}, limited: {bound: 1}}
