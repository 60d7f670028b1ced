about: A claim that another queue pays for is no way round a limit, and nor is an extended resource of a second class.
config:
  queues:
  - {name: open}
  - {name: none, resources: {max: {card.deviceclass.resource.k8s.io/devices: 0}}}
  - {name: one, resources: {max: {card.deviceclass.resource.k8s.io/devices: 1}}}
nodes: {name: n, cpu: 8}
steps:
- objects:
  - {apiVersion: resource.k8s.io/v1, kind: DeviceClass, metadata: {name: card}, spec: {}}
  - {apiVersion: resource.k8s.io/v1, kind: DeviceClass, metadata: {name: plain-card}, spec: {extendedResourceName: example.com/card}}
  - {apiVersion: resource.k8s.io/v1, kind: ResourceSlice, metadata: {name: $NS}, spec: {driver: gpu.example.com, nodeName: n-0, pool: {name: $NS, generation: 1, resourceSliceCount: 1}, devices: [{name: a}, {name: b}, {name: c}]}}
  - {apiVersion: resource.k8s.io/v1, kind: ResourceClaim, metadata: {name: shared}, spec: {devices: {requests: [{name: r, exactly: {deviceClassName: card}}]}}}
  pods: {name: payer, queue: root.open, spec: &shared {resourceClaims: [{name: c, resourceClaimName: shared}]}}
  want: {payer: {bound: 1}}
  hold: 0
- pods:
  - {name: denied, queue: root.none, spec: *shared}
  - {name: allowed, count: 2, queue: root.one, spec: *shared}
  - {name: extended, queue: root.none, requests: {example.com/card: 1}}
  want: {denied: {pending: 1}, allowed: {bound: 2}, extended: {pending: 1}}
- delete: {allowed: all}
  pods: {name: driver, app: spark, queue: root.one, spec: *shared}
  want: {driver: {bound: 1}}
  hold: 0
- pods: {name: executor, app: spark, count: 2, annotations: {yunikorn.apache.org/user.info: {user: "system:serviceaccount:$NS:default"}}, spec: *shared}
  want: {driver+executor: {bound: 3}}
