about: A gang takes the tightest rack that holds it, waits if a rack is required and spills if it is only preferred.
config: {partitions: [{name: default, queues: [{name: root, submitacl: '*', queues: [
    {name: q}]}]}]}
nodes: [{name: a, count: 4, cpu: 1, labels: {rack: a}}, {name: b, count: 2, cpu: 1, labels: {rack: b}}, {name: c, cpu: 1, labels: {rack: c}}]
steps:
- pods: {name: two, count: 2, queue: root.q, annotations: {scheduling.narwhal/min-members: "2", scheduling.narwhal/required-topology: rack}}
  want: {two: {at: {b-0: 1, b-1: 1}}}
- pods: {name: strict, count: 5, queue: root.q, annotations: {scheduling.narwhal/min-members: "5", scheduling.narwhal/required-topology: rack}}
  want: {strict: {bound: 0, message: rack}}
- pods: {name: loose, count: 5, queue: root.q, annotations: {scheduling.narwhal/min-members: "5", scheduling.narwhal/preferred-topology: rack}}
  want: {loose: {bound: 5}, strict: {bound: 0}}
