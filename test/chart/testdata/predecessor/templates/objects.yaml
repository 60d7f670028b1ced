{{- $scheduler := dict "app" "yunikorn" "component" "yunikorn-scheduler" "release" .Release.Name | toJson }}
{{- $admission := dict "app" "yunikorn" "component" "yunikorn-admission-controller" "release" .Release.Name | toJson }}
apiVersion: apps/v1
kind: Deployment
metadata: {name: yunikorn-scheduler}
spec:
  replicas: 1
  selector: {matchLabels: {{ $scheduler }}}
  template:
    metadata: {labels: {{ $scheduler }}}
    spec:
      serviceAccountName: yunikorn-admin
      containers:
        - {name: yunikorn-scheduler-k8s, image: none, ports: [{name: http1, containerPort: 9080}]}
        - {name: yunikorn-scheduler-web, image: none, ports: [{name: http2, containerPort: 9889}]}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: yunikorn-admission-controller}
spec:
  strategy: {type: Recreate}
  selector: {matchLabels: {{ $admission }}}
  template:
    metadata: {labels: {{ $admission }}}
    spec:
      hostNetwork: true
      serviceAccountName: yunikorn-admission-controller
      containers:
        - {name: yunikorn-admission-controller, image: none, ports: [{name: webhook-api, containerPort: 9089}]}
---
apiVersion: v1
kind: Service
metadata: {name: yunikorn-service}
spec:
  selector: {{ $scheduler }}
  ports: [{name: yunikorn-core, port: 9080, targetPort: http1}, {name: yunikorn-service, port: 9889, targetPort: http2}]
---
apiVersion: v1
kind: Service
metadata: {name: yunikorn-admission-controller-service}
spec:
  selector: {{ $admission }}
  ports: [{port: 443, targetPort: webhook-api}]
---
apiVersion: v1
kind: Secret
metadata: {name: admission-controller-secrets}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: yunikorn-defaults
  annotations: {helm.sh/resource-policy: keep}
data: {{ toJson .Values.yunikornDefaults }}
