# Requests that are sent through the webhook and the policies, in addition to the recorded cases
# of internal/webhook/review. `policies` is the expected result with the policies alone, where it
# differs from the webhook's. `validating` overrides it when only the validating policy is enabled.
recorded:
  pod/names-another-scheduler: {policies: schedulerUnchanged}
  user/claim-names-requester-with-extra-group: {policies: denied}
  user/claim-by-controller-not-json: {policies: identityUnchanged}
  user/claim-by-controller-wrong-type: {policies: identityUnchanged}
  user/username-label-does-not-stop-stamp: {validating: denied}

# `user` defaults to mira and `kind` to Pod. A case with `old` is an update.
# `expected` is the webhook's result: denied, allowed, or the scheduler name and the user in the
# identity annotation.
# `message` is a substring of the denial.
rules:
  - {name: names that need escaping, user: "a<b>&\"c\\d\tzoë😀\u2028'", groups: ["R&D", "\",\"", "\\n", "x\u2029y"], expected: allowed}
  - {name: own identity with different JSON formatting, new: {annotations: {Y/user.info: '{"user": "mira"}'}}, expected: yunikorn mira, policies: denied}
  - {name: exact own identity, new: {annotations: {Y/user.info: '{"user":"mira","groups":["system:authenticated"]}'}}, expected: yunikorn mira}
  - {name: own label, new: {labels: {Y/username: mira}}, expected: yunikorn mira}

  - {name: gang of a bare pod, new: {annotations: &gang {scheduling.narwhal/min-members: "2"}}, expected: yunikorn mira}
  - {name: gang of a JobSet, new: {annotations: *gang, labels: {jobset.sigs.k8s.io/jobset-name: train}}, expected: yunikorn mira}
  - {name: gang of a controller, new: {annotations: *gang, owner: train}, expected: yunikorn mira}
  - {name: gang of a Deployment, new: {annotations: *gang, owner: train-abc, labels: {pod-template-hash: abc}}, expected: yunikorn mira}
  - {name: gang of a PodGroup, new: {owner: train, labels: {scheduling.x-k8s.io/pod-group: train}}, expected: yunikorn mira}
  - {name: gang meant for Volcano, new: {scheduler: volcano, owner: train, annotations: {scheduling.k8s.io/group-name: train}}, expected: yunikorn mira, policies: schedulerUnchanged}
  - name: gang of a LeaderWorkerSet
    new:
      owner: serve
      annotations: {leaderworkerset.sigs.k8s.io/size: "2", scheduling.narwhal/min-members: "2"}
      labels: {leaderworkerset.sigs.k8s.io/name: serve, leaderworkerset.sigs.k8s.io/group-index: "0", leaderworkerset.sigs.k8s.io/group-key: abc}
    expected: yunikorn mira
  - {name: gang with an id, new: {annotations: *gang, labels: {applicationId: mine}}, expected: yunikorn mira}
  - {name: gang among unique ids, settings: {admissionController.filtering.generateUniqueAppId: "true"}, new: {annotations: *gang, labels: {jobset.sigs.k8s.io/jobset-name: train}}, expected: yunikorn mira}

  - {name: bypassed and for another scheduler, namespace: bypassed, new: {labels: &root {Y/username: root}}, expected: default-scheduler -}
  - {name: bypassed with an identity, namespace: bypassed, new: {annotations: &forged {Y/user.info: '{"user":"root"}'}}, expected: denied}
  - {name: bypassed but names Narwhal, namespace: bypassed, new: &narwhalPod {scheduler: yunikorn}, expected: yunikorn mira}
  - {name: bypassed with a label, namespace: bypassed, new: &labelled {scheduler: yunikorn, labels: *root}, expected: yunikorn mira, validating: denied}
  - {name: bypassed pod's identity changes, namespace: bypassed, old: *narwhalPod, new: &withIdentity {scheduler: yunikorn, annotations: *forged}, expected: denied}
  - {name: another scheduler's pod's identity changes, namespace: bypassed, old: {}, new: {annotations: *forged}, expected: default-scheduler root}
  - {name: bypassed template, kind: Deployment, namespace: bypassed, new: *narwhalPod, expected: yunikorn mira}
  - {name: bypassed template with an identity, kind: CronJob, namespace: bypassed, new: *withIdentity, expected: denied}
  - {name: exempt template with an identity, kind: Deployment, namespace: bypassed, new: {annotations: *forged}, expected: default-scheduler root}
  - {name: template stops being exempt, kind: Deployment, namespace: bypassed, old: {}, new: *narwhalPod, expected: yunikorn mira}
  - {name: template stops being exempt with its identity, kind: Deployment, namespace: bypassed, old: {annotations: *forged}, new: *withIdentity, expected: denied}
  - {name: template stops being exempt without its identity, kind: CronJob, namespace: bypassed, old: {annotations: *forged}, new: *narwhalPod, expected: yunikorn mira}
  - {name: template stops being exempt with its label, kind: Deployment, namespace: bypassed, old: {labels: *root}, new: *labelled, expected: yunikorn mira, validating: denied}

  - {name: pod without identity gets another user's label, old: *narwhalPod, new: *labelled, expected: denied}
  - {name: pod without identity gets own label, old: *labelled, new: {scheduler: yunikorn, labels: {Y/username: mira}}, expected: yunikorn -}
  - {name: pod without identity keeps its label, old: *labelled, new: {scheduler: yunikorn, labels: {Y/username: root, more: x}}, expected: yunikorn -}
  - {name: a controller labels a pod, user: &controller "system:serviceaccount:kube-system:job-controller", old: *narwhalPod, new: *labelled, expected: yunikorn -}
  - {name: pod with identity gets any label, old: *withIdentity, new: {scheduler: yunikorn, labels: {Y/username: omar}, annotations: *forged}, expected: yunikorn root}
  - {name: template without identity gets another user's label, kind: Deployment, old: {}, new: {labels: *root}, expected: denied}
  - {name: template loses the identity that overrode its label, kind: Deployment, old: {labels: {Y/username: omar}, annotations: *forged}, new: {labels: {Y/username: omar}}, expected: default-scheduler root, validating: denied}
  - {name: any label without authentication, settings: {admissionController.accessControl.bypassAuth: "true"}, old: *narwhalPod, new: *labelled, expected: yunikorn -}

  - {name: manual Job, kind: Job, manual: true, new: {annotations: {Y/user.info: '{"user":"o\"mar","groups":["a","\u003c"]}'}}, expected: default-scheduler mira, validating: denied}
  - {name: manual Job with different JSON formatting, kind: Job, manual: true, new: {annotations: {Y/user.info: ' { "groups": [ ], "user" : "omar" }'}}, expected: default-scheduler mira, validating: denied}
  - {name: manual Job with a malformed identity, kind: Job, manual: true, new: {annotations: {Y/user.info: '{"user":7}'}}, expected: denied}
  - {name: manual Job of a controller, kind: Job, manual: true, user: *controller, new: {annotations: *forged}, expected: default-scheduler root}
  - {name: Job that is not manual, kind: Job, new: {annotations: *forged}, expected: denied}
  - {name: only a Job can be manual, kind: Deployment, manual: true, new: {annotations: *forged}, expected: denied}

  - {name: reserved class, new: &reserved {priorityClass: narwhal-critical}, expected: denied, message: PriorityClass}
  - {name: reserved class prefix, new: {priorityClass: narwhal-critical-surge}, expected: denied, message: PriorityClass}
  - {name: reserved class in a bypassed namespace, namespace: bypassed, new: *reserved, expected: denied, message: PriorityClass}
  - {name: reserved class from a controller, user: *controller, new: *reserved, expected: denied, message: PriorityClass}
  - {name: reserved class in a template, kind: CronJob, new: *reserved, expected: denied, message: PriorityClass}
  - {name: reserved class added to a template, kind: Deployment, old: {}, new: *reserved, expected: denied, message: PriorityClass}
  - {name: reserved class unchanged in a template, kind: Deployment, old: *reserved, new: {priorityClass: narwhal-critical, labels: {more: x}}, expected: default-scheduler -}
  - {name: reserved class unchanged on a pod, old: *reserved, new: {priorityClass: narwhal-critical, labels: {more: x}}, expected: default-scheduler -}
  - {name: reserved class in the install namespace, namespace: yunikorn, new: {priorityClass: narwhal-critical, labels: {app: yunikorn}}, expected: default-scheduler -}
  - {name: ordinary class, new: {priorityClass: high}, expected: yunikorn mira}
  - {name: system node class, new: {priorityClass: system-node-critical}, expected: yunikorn mira, policies: schedulerUnchanged}
  - {name: system cluster class, new: {priorityClass: system-cluster-critical}, expected: yunikorn mira, policies: schedulerUnchanged}

  - name: DaemonSet reference from its controller
    user: &daemonSetController "system:serviceaccount:kube-system:daemon-set-controller"
    new: &daemon {ownerReferences: [{apiVersion: apps/v1, kind: DaemonSet, name: agent, uid: first, controller: true}]}
    expected: yunikorn system:serviceaccount:kube-system:daemon-set-controller
    policies: schedulerUnchanged
  - name: DaemonSet reference from its controller under other settings
    settings: {admissionController.accessControl.systemUsers: "^system:serviceaccount:spark:"}
    user: *daemonSetController
    new: *daemon
    expected: allowed
    policies: schedulerUnchanged
  - {name: DaemonSet reference from a user, new: *daemon, expected: denied, message: DaemonSet}
  - {name: DaemonSet reference added by a user, old: {}, new: *daemon, expected: denied, message: DaemonSet}
  - {name: DaemonSet reference added by its controller, user: *daemonSetController, old: {}, new: *daemon, expected: default-scheduler -}
  - {name: DaemonSet reference unchanged, old: *daemon, new: *daemon, expected: default-scheduler -}
  - {name: DaemonSet reference removed, old: *daemon, new: {}, expected: default-scheduler -}
  - {name: DaemonSet reference replaced, old: *daemon, new: {ownerReferences: [{apiVersion: apps/v1, kind: DaemonSet, name: agent, uid: second, controller: true}]}, expected: denied, message: DaemonSet}
  - {name: DaemonSet reference without controller, new: &owned {ownerReferences: [{apiVersion: apps/v1, kind: DaemonSet, name: agent, uid: first}]}, expected: denied, message: DaemonSet}
  - {name: DaemonSet reference without controller added, old: {}, new: *owned, expected: denied, message: DaemonSet}
  - {name: DaemonSet reference of another group, new: {ownerReferences: [{apiVersion: apps.kruise.io/v1alpha1, kind: DaemonSet, name: agent, uid: first, controller: true}]}, expected: yunikorn mira}
  - {name: DaemonSet reference for another scheduler, namespace: bypassed, new: *daemon, expected: default-scheduler -}
  - {name: DaemonSet reference without authentication, settings: {admissionController.accessControl.bypassAuth: "true"}, new: *daemon, expected: yunikorn -, policies: schedulerUnchanged}

  - {name: controller manager without ServiceAccounts, user: "system:kube-controller-manager", new: {annotations: *forged}, expected: yunikorn root}
  - {name: name that starts like the controller manager, user: "system:kube-controller-manager-2", new: {annotations: *forged}, expected: denied}

  - {name: mirror annotation from a user, new: &mirror {node: one, annotations: {kubernetes.io/config.mirror: a}}, expected: denied, message: config.mirror}
  - {name: mirror annotation from a template, user: *controller, new: *mirror, expected: denied, message: config.mirror}
  - {name: mirror pod is labelled, old: *mirror, new: {node: one, annotations: {kubernetes.io/config.mirror: a}, labels: {more: x}}, expected: default-scheduler -}

  - {name: placeholder from the scheduler, user: &scheduler "system:serviceaccount:yunikorn:yunikorn-admin", new: &placeholder {scheduler: yunikorn, annotations: {internal.Y/placeholder: "true"}}, expected: allowed}
  - {name: placeholder from a superuser, groups: ["system:masters"], new: *placeholder, expected: allowed}
  - {name: placeholder from a user, new: *placeholder, expected: denied, message: placeholder}
  - {name: placeholder from a template, user: *controller, new: *placeholder, expected: denied, message: placeholder}
  - {name: placeholder from a similar namespace, user: &similar "system:serviceaccount:yunikorn-2:yunikorn-admin", new: *placeholder, expected: denied, message: placeholder}
  - {name: placeholder by the legacy annotation, new: {annotations: {internal.Y/placeholder: maybe, Y/placeholder: T}}, expected: denied, message: placeholder}
  - {name: placeholder by the legacy label, new: &placeholderLabel {scheduler: yunikorn, labels: {placeholder: "true"}}, expected: yunikorn mira, policies: denied, message: placeholder}
  - {name: placeholder label that is overridden, new: &overridden {scheduler: yunikorn, labels: {placeholder: "true"}, annotations: {internal.Y/placeholder: "false"}}, expected: yunikorn mira}
  - {name: placeholder override removed, old: *overridden, new: *placeholderLabel, expected: denied, message: placeholder}
  - {name: placeholder annotation added, old: *narwhalPod, new: *placeholder, expected: denied, message: placeholder}
  - {name: placeholder annotation removed, old: *placeholder, new: *narwhalPod, expected: denied, message: placeholder}
  - {name: placeholder annotation unchanged, old: *placeholder, new: *placeholder, expected: yunikorn -}

  - {name: binding copied to a new pod, new: {annotations: {scheduling.narwhal/binding: a}}, expected: yunikorn mira}
  - {name: binding added, old: &bound {scheduler: yunikorn, node: one}, new: &recorded {scheduler: yunikorn, node: one, annotations: {scheduling.narwhal/binding: a}}, expected: denied, message: narwhal/binding}
  - {name: binding added before the bind, old: *narwhalPod, new: {scheduler: yunikorn, annotations: {scheduling.narwhal/binding: a}}, expected: denied, message: narwhal/binding}
  - {name: binding added by the scheduler, user: *scheduler, old: *bound, new: *recorded, expected: yunikorn -}
  - {name: binding added by a controller, user: *controller, old: *bound, new: *recorded, expected: denied, message: narwhal/binding}
  - {name: binding added from a similar namespace, user: *similar, old: *bound, new: *recorded, expected: denied, message: narwhal/binding}
  - {name: binding changed, old: *recorded, new: {scheduler: yunikorn, node: one, annotations: {scheduling.narwhal/binding: b}}, expected: denied, message: narwhal/binding}
  - {name: binding removed, old: *recorded, new: *bound, expected: denied, message: narwhal/binding}
  - {name: binding unchanged, user: *controller, old: *recorded, new: {scheduler: yunikorn, node: one, annotations: {scheduling.narwhal/binding: a, more: x}}, expected: yunikorn -}
  - {name: backfill time limit removed, old: {scheduler: yunikorn, node: one, annotations: {scheduling.narwhal/lent-for: 1h}}, new: *bound, expected: denied, message: lent-for}
  - {name: follows annotation added, old: *bound, new: {scheduler: yunikorn, node: one, annotations: {scheduling.narwhal/follows: a}}, expected: denied, message: follows}

  - {name: limit added, old: *bound, new: &limited {scheduler: yunikorn, node: one, annotations: {scheduling.narwhal/max-run-time: 1h30m}}, expected: yunikorn -}
  - {name: limit lowered, old: *limited, new: {scheduler: yunikorn, node: one, annotations: {scheduling.narwhal/max-run-time: " 89m "}}, expected: yunikorn -}
  - {name: limit reformatted, old: *limited, new: {scheduler: yunikorn, node: one, annotations: {scheduling.narwhal/max-run-time: 1.5h}}, expected: yunikorn -}
  - {name: limit raised, old: *limited, new: {scheduler: yunikorn, node: one, annotations: {scheduling.narwhal/max-run-time: 91m}}, expected: denied, message: only be lowered}
  - {name: limit removed, old: *limited, new: *bound, expected: denied, message: only be lowered}
  - {name: limit set to zero, old: *limited, new: {scheduler: yunikorn, node: one, annotations: {scheduling.narwhal/max-run-time: 0s}}, expected: denied, message: max-run-time}
  - {name: limit overflows, old: *limited, new: {scheduler: yunikorn, node: one, annotations: {scheduling.narwhal/max-run-time: 99999999999h}}, expected: denied, message: max-run-time}
  - {name: limit made invalid, old: *limited, new: &invalidLimit {scheduler: yunikorn, node: one, annotations: {scheduling.narwhal/max-run-time: soon}}, expected: denied, message: max-run-time}
  - {name: invalid limit corrected, old: *invalidLimit, new: *limited, expected: yunikorn -}
  - {name: limit raised before the bind, old: {scheduler: yunikorn, annotations: {scheduling.narwhal/max-run-time: 1h}}, new: {scheduler: yunikorn, annotations: {scheduling.narwhal/max-run-time: 2h}}, expected: yunikorn -}
  - {name: limit raised in a template, kind: Deployment, old: *limited, new: {scheduler: yunikorn, node: one, annotations: {scheduling.narwhal/max-run-time: 2h}}, expected: yunikorn -}
