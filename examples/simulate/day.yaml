# A day of three teams on 24 CPU nodes and 4 GPU nodes.
nodes:
  - name: cpu
    count: 24
    capacity: {cpu: 32, memory: 128Gi}
  - name: gpu
    count: 4
    capacity: {cpu: 48, memory: 256Gi, nvidia.com/gpu: 8}
    labels: {accelerator: a100}
    taints: [nvidia.com/gpu]

jobs:
  # Small and urgent, in office hours.
  - name: query
    queue: root.analytics
    at: 8h
    every: 1m..5m
    until: 18h
    pods: 12
    requests: {cpu: 4, memory: 16Gi}
    duration: 4m..20m

  # Large and patient, every six hours.
  - name: etl
    queue: root.batch
    every: 6h
    count: 4
    pods: 320
    requests: {cpu: 8, memory: 24Gi}
    duration: 30m..2h

  - name: train
    queue: root.research
    at: 1h
    every: 40m..2h
    until: 20h
    pods: 4
    gang: true
    requests: {cpu: 16, memory: 96Gi, nvidia.com/gpu: 4}
    nodeSelector: {accelerator: a100}
    tolerations: [nvidia.com/gpu]
    duration: 1h..3h

  # It lacks the toleration, so it never starts.
  - name: notebook
    queue: root.research
    at: 9h
    requests: {cpu: 4, nvidia.com/gpu: 1}
    duration: 4h
