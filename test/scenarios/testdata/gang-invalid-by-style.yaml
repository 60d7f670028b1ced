about: An invalid gang goes one by one if it is Soft. Otherwise it names the field and holds nothing, until it is corrected.
config: {queues: [{name: default}, {name: strict, properties: {gang.style: wait}}]}
nodes: {name: n, cpu: 4}
steps:
- pods:
  - {name: count, count: 2, annotations: {scheduling.narwhal/min-members: two}}
  - {name: strict, queue: root.strict, annotations: &groups {yunikorn.apache.org/task-groups: [{name: w, minMember: -1, minResource: {}}]}}
  - {name: soft, annotations: *groups}
  want: {count: {pending: 2, message: min-members}, strict: {pending: 1, message: "task-groups[0].minMember"}, soft: {bound: 1}}
- patch: {count: {metadata: {annotations: {scheduling.narwhal/min-members: "2"}}}}
  want: {count: {bound: 2}, placeholders: {bound: 0, pending: 0}}
