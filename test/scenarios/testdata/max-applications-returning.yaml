about: An application that returns from Completing is not checked, and a user's maxapplications binds that user only.
config: {partitions: [{name: default, queues: [{name: root, submitacl: '*', queues: [
    {name: q, maxapplications: 1}, {name: u, limits: [{limit: l, users: ['*'], maxapplications: 1}]}]}]}]}
nodes: {name: n, cpu: 16}
steps:
- pods: [{name: a, queue: root.q}, {name: b, queue: root.q}]
  want: {a: {bound: 1}, b: {pending: 1}}
- {finish: {a: 1}, want: {b: {bound: 1}}}
- {pods: [{name: a, queue: root.q}, {name: c, queue: root.q}], want: {a+b: {bound: 2}, c: {pending: 1}}}
- pods: [{name: x, queue: root.u, annotations: &ada {yunikorn.apache.org/user.info: {user: ada, groups: [staff]}}}, {name: y, queue: root.u, annotations: *ada}, {name: z, queue: root.u}]
  want: {x+z: {bound: 2}, y: {message: ada, unschedulable: 0}}
