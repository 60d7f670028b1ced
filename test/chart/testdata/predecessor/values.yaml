# With --reuse-values these values replace Narwhal's defaults.
image: {repository: apache/yunikorn, tag: scheduler-1.9.0}
serviceAccount: yunikorn-admin
service: {port: 9080, portWeb: 9889}
embedAdmissionController: true
admissionController: {serviceAccount: yunikorn-admission-controller, hostNetwork: true}
yunikornDefaults: {}
