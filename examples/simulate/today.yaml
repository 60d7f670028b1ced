# No queue has a guarantee, so nothing is ever evicted.
partitions:
  - name: default
    queues:
      - name: root
        submitacl: "*"
        queues:
          - name: analytics
          - name: batch
          - name: research
