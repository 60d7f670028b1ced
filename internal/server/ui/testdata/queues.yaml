# Three departments share the cluster.
partitions:
  - name: default
    queues:
      - name: root
        submitacl: "*"
        queues:
          - name: analytics
            resources:
              guaranteed: {vcore: 1200, memory: 4800Gi}
              max: {vcore: 2400, memory: 9600Gi}
            queues:
              - name: adhoc
                resources:
                  max: {vcore: 400, memory: 1600Gi}
                limits:
                  - {limit: each, users: ["*"], maxresources: {vcore: 96}, maxapplications: 6}
              - name: etl
                properties: {application.sort.policy: fair}
                resources:
                  guaranteed: {vcore: 800, memory: 3200Gi}
                  max: {vcore: 1800, memory: 7200Gi}
          - name: platform
            queues:
              - name: ci
                maxapplications: 20
                resources:
                  guaranteed: {vcore: 200}
                  max: {vcore: 600}
              - name: spare
          - name: research
            resources:
              guaranteed: {vcore: 800, nvidia.com/gpu: 96}
            limits:
              - {limit: labs, groups: [vision, speech], maxresources: {nvidia.com/gpu: 128}}
            queues:
              - name: notebooks
                resources:
                  guaranteed: {vcore: 100, nvidia.com/gpu: 16}
                  max: {vcore: 300, nvidia.com/gpu: 48}
              - name: training
                resources:
                  guaranteed: {vcore: 600, nvidia.com/gpu: 80}
                  max: {vcore: 1400, memory: 10Ti, nvidia.com/gpu: 144}
