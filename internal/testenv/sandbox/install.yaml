# What the chart installs, less the Deployments and their permissions.
apiVersion: v1
kind: Namespace
metadata: {name: yunikorn}
---
apiVersion: v1
kind: Secret
metadata: {name: admission-controller-secrets, namespace: yunikorn}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: yunikorn-defaults
  namespace: yunikorn
  labels: {app: yunikorn}
---
apiVersion: v1
kind: Service
metadata:
  name: yunikorn-service
  namespace: yunikorn
  labels: {app: yunikorn}
spec:
  selector: {app: yunikorn, component: yunikorn-scheduler}
  ports:
    - {name: yunikorn-core, port: 9080, targetPort: http1}
    - {name: yunikorn-service, port: 9889, targetPort: http2}
---
apiVersion: v1
kind: Service
metadata:
  name: yunikorn-admission-controller-service
  namespace: yunikorn
  labels: {app: yunikorn-admission-controller-service}
spec:
  selector: {app: yunikorn, component: yunikorn-admission-controller}
  ports:
    - {port: 443, targetPort: webhook-api}
