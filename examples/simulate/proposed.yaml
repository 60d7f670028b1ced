# Analytics may take back a part of the cluster after a minute.
partitions:
  - name: default
    queues:
      - name: root
        submitacl: "*"
        queues:
          - name: analytics
            resources:
              guaranteed: {vcore: 320, memory: 1280Gi}
            properties: {preemption.delay: 1m}
          - name: batch
          - name: research
            properties: {preemption.policy: disabled}
