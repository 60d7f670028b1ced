apiVersion: v1
kind: ConfigMap
metadata:
  name: yunikorn-configs
  namespace: yunikorn
data:
  admissionController.filtering.generateUniqueAppId: "true"
  queues.yaml: |
    partitions:
      - name: default
        placementrules:
          - name: provided
          - name: tag
            value: namespace
            create: true
        queues:
          - name: root
            submitacl: "*"
