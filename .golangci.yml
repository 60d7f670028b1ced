version: "2"

run:
  build-tags: [slow, bench]

linters:
  default: standard
  enable: [depguard, errorlint, gocritic, misspell, revive, unconvert]
  settings:
    depguard:
      rules:
        # The engine knows nothing of Kubernetes or I/O.
        engine-is-pure:
          list-mode: strict
          files: ["**/internal/engine/**", "!$test"]
          allow: [cmp, encoding/binary, errors, fmt, hash/fnv, iter, maps, math, regexp, slices, sort, strconv, strings, time, unicode, github.com/narwhal-scheduler/narwhal/internal/engine]
        # A directory of internal/ imports only itself and those listed before it. testenv is last, and may import all.
        layer-version:
          list-mode: lax
          files: ["**/internal/version/**", "!$test"]
          deny: &other-layers [{pkg: github.com/narwhal-scheduler/narwhal/internal, desc: see the layers in docs/architecture.md}]
          allow:
            - github.com/narwhal-scheduler/narwhal/internal/version
        layer-engine:
          list-mode: lax
          files: ["**/internal/engine/**", "!$test"]
          deny: *other-layers
          allow:
            - github.com/narwhal-scheduler/narwhal/internal/version
            - github.com/narwhal-scheduler/narwhal/internal/engine
        layer-apis:
          list-mode: lax
          files: ["**/internal/apis/**", "!$test"]
          deny: *other-layers
          allow:
            - github.com/narwhal-scheduler/narwhal/internal/version
            - github.com/narwhal-scheduler/narwhal/internal/engine
            - github.com/narwhal-scheduler/narwhal/internal/apis
        layer-config:
          list-mode: lax
          files: ["**/internal/config/**", "!$test"]
          deny: *other-layers
          allow:
            - github.com/narwhal-scheduler/narwhal/internal/version
            - github.com/narwhal-scheduler/narwhal/internal/engine
            - github.com/narwhal-scheduler/narwhal/internal/apis
            - github.com/narwhal-scheduler/narwhal/internal/config
        layer-logging:
          list-mode: lax
          files: ["**/internal/logging/**", "!$test"]
          deny: *other-layers
          allow:
            - github.com/narwhal-scheduler/narwhal/internal/version
            - github.com/narwhal-scheduler/narwhal/internal/engine
            - github.com/narwhal-scheduler/narwhal/internal/apis
            - github.com/narwhal-scheduler/narwhal/internal/config
            - github.com/narwhal-scheduler/narwhal/internal/logging
        layer-usergroups:
          list-mode: lax
          files: ["**/internal/usergroups/**", "!$test"]
          deny: *other-layers
          allow:
            - github.com/narwhal-scheduler/narwhal/internal/version
            - github.com/narwhal-scheduler/narwhal/internal/engine
            - github.com/narwhal-scheduler/narwhal/internal/apis
            - github.com/narwhal-scheduler/narwhal/internal/config
            - github.com/narwhal-scheduler/narwhal/internal/logging
            - github.com/narwhal-scheduler/narwhal/internal/usergroups
        layer-eventloop:
          list-mode: lax
          files: ["**/internal/eventloop/**", "!$test"]
          deny: *other-layers
          allow:
            - github.com/narwhal-scheduler/narwhal/internal/version
            - github.com/narwhal-scheduler/narwhal/internal/engine
            - github.com/narwhal-scheduler/narwhal/internal/apis
            - github.com/narwhal-scheduler/narwhal/internal/config
            - github.com/narwhal-scheduler/narwhal/internal/logging
            - github.com/narwhal-scheduler/narwhal/internal/usergroups
            - github.com/narwhal-scheduler/narwhal/internal/eventloop
        layer-kube:
          list-mode: lax
          files: ["**/internal/kube/**", "!$test"]
          deny: *other-layers
          allow:
            - github.com/narwhal-scheduler/narwhal/internal/version
            - github.com/narwhal-scheduler/narwhal/internal/engine
            - github.com/narwhal-scheduler/narwhal/internal/apis
            - github.com/narwhal-scheduler/narwhal/internal/config
            - github.com/narwhal-scheduler/narwhal/internal/logging
            - github.com/narwhal-scheduler/narwhal/internal/usergroups
            - github.com/narwhal-scheduler/narwhal/internal/eventloop
            - github.com/narwhal-scheduler/narwhal/internal/kube
        layer-report:
          list-mode: lax
          files: ["**/internal/report/**", "!$test"]
          deny: *other-layers
          allow:
            - github.com/narwhal-scheduler/narwhal/internal/version
            - github.com/narwhal-scheduler/narwhal/internal/engine
            - github.com/narwhal-scheduler/narwhal/internal/apis
            - github.com/narwhal-scheduler/narwhal/internal/config
            - github.com/narwhal-scheduler/narwhal/internal/logging
            - github.com/narwhal-scheduler/narwhal/internal/usergroups
            - github.com/narwhal-scheduler/narwhal/internal/eventloop
            - github.com/narwhal-scheduler/narwhal/internal/kube
            - github.com/narwhal-scheduler/narwhal/internal/report
        layer-simulation:
          list-mode: lax
          files: ["**/internal/simulation/**", "!$test"]
          deny: *other-layers
          allow:
            - github.com/narwhal-scheduler/narwhal/internal/version
            - github.com/narwhal-scheduler/narwhal/internal/engine
            - github.com/narwhal-scheduler/narwhal/internal/apis
            - github.com/narwhal-scheduler/narwhal/internal/config
            - github.com/narwhal-scheduler/narwhal/internal/logging
            - github.com/narwhal-scheduler/narwhal/internal/usergroups
            - github.com/narwhal-scheduler/narwhal/internal/eventloop
            - github.com/narwhal-scheduler/narwhal/internal/kube
            - github.com/narwhal-scheduler/narwhal/internal/report
            - github.com/narwhal-scheduler/narwhal/internal/simulation
        layer-server:
          list-mode: lax
          files: ["**/internal/server/**", "!$test"]
          deny: *other-layers
          allow:
            - github.com/narwhal-scheduler/narwhal/internal/version
            - github.com/narwhal-scheduler/narwhal/internal/engine
            - github.com/narwhal-scheduler/narwhal/internal/apis
            - github.com/narwhal-scheduler/narwhal/internal/config
            - github.com/narwhal-scheduler/narwhal/internal/logging
            - github.com/narwhal-scheduler/narwhal/internal/usergroups
            - github.com/narwhal-scheduler/narwhal/internal/eventloop
            - github.com/narwhal-scheduler/narwhal/internal/kube
            - github.com/narwhal-scheduler/narwhal/internal/report
            - github.com/narwhal-scheduler/narwhal/internal/simulation
            - github.com/narwhal-scheduler/narwhal/internal/server
        layer-webhook:
          list-mode: lax
          files: ["**/internal/webhook/**", "!$test"]
          deny: *other-layers
          allow:
            - github.com/narwhal-scheduler/narwhal/internal/version
            - github.com/narwhal-scheduler/narwhal/internal/engine
            - github.com/narwhal-scheduler/narwhal/internal/apis
            - github.com/narwhal-scheduler/narwhal/internal/config
            - github.com/narwhal-scheduler/narwhal/internal/logging
            - github.com/narwhal-scheduler/narwhal/internal/usergroups
            - github.com/narwhal-scheduler/narwhal/internal/eventloop
            - github.com/narwhal-scheduler/narwhal/internal/kube
            - github.com/narwhal-scheduler/narwhal/internal/report
            - github.com/narwhal-scheduler/narwhal/internal/simulation
            - github.com/narwhal-scheduler/narwhal/internal/server
            - github.com/narwhal-scheduler/narwhal/internal/webhook
        layer-scheduler:
          list-mode: lax
          files: ["**/internal/scheduler/**", "!$test"]
          deny: *other-layers
          allow:
            - github.com/narwhal-scheduler/narwhal/internal/version
            - github.com/narwhal-scheduler/narwhal/internal/engine
            - github.com/narwhal-scheduler/narwhal/internal/apis
            - github.com/narwhal-scheduler/narwhal/internal/config
            - github.com/narwhal-scheduler/narwhal/internal/logging
            - github.com/narwhal-scheduler/narwhal/internal/usergroups
            - github.com/narwhal-scheduler/narwhal/internal/eventloop
            - github.com/narwhal-scheduler/narwhal/internal/kube
            - github.com/narwhal-scheduler/narwhal/internal/report
            - github.com/narwhal-scheduler/narwhal/internal/simulation
            - github.com/narwhal-scheduler/narwhal/internal/server
            - github.com/narwhal-scheduler/narwhal/internal/webhook
            - github.com/narwhal-scheduler/narwhal/internal/scheduler
        layer-cli:
          list-mode: lax
          files: ["**/internal/cli/**", "!$test"]
          deny: *other-layers
          allow:
            - github.com/narwhal-scheduler/narwhal/internal/version
            - github.com/narwhal-scheduler/narwhal/internal/engine
            - github.com/narwhal-scheduler/narwhal/internal/apis
            - github.com/narwhal-scheduler/narwhal/internal/config
            - github.com/narwhal-scheduler/narwhal/internal/logging
            - github.com/narwhal-scheduler/narwhal/internal/usergroups
            - github.com/narwhal-scheduler/narwhal/internal/eventloop
            - github.com/narwhal-scheduler/narwhal/internal/kube
            - github.com/narwhal-scheduler/narwhal/internal/report
            - github.com/narwhal-scheduler/narwhal/internal/simulation
            - github.com/narwhal-scheduler/narwhal/internal/server
            - github.com/narwhal-scheduler/narwhal/internal/webhook
            - github.com/narwhal-scheduler/narwhal/internal/scheduler
            - github.com/narwhal-scheduler/narwhal/internal/cli
        # A package of the engine imports only those listed for it.
        engine-leaves:
          list-mode: lax
          files: ["**/internal/engine/resource/*.go", "**/internal/engine/collections/*.go"]
          deny: &rest-of-engine [{pkg: github.com/narwhal-scheduler/narwhal/internal/engine, desc: see docs/architecture.md}]
        engine-model:
          list-mode: lax
          files: ["**/internal/engine/model/*.go", "!$test"]
          deny: *rest-of-engine
          allow:
            - github.com/narwhal-scheduler/narwhal/internal/engine/policy
            - github.com/narwhal-scheduler/narwhal/internal/engine/resource
        engine-policy:
          list-mode: lax
          files: ["**/internal/engine/policy/*.go", "!$test"]
          deny: *rest-of-engine
          allow:
            - github.com/narwhal-scheduler/narwhal/internal/engine/resource
        engine-prediction:
          list-mode: lax
          files: ["**/internal/engine/prediction/*.go", "!$test"]
          deny: *rest-of-engine
          allow:
            - github.com/narwhal-scheduler/narwhal/internal/engine/collections
            - github.com/narwhal-scheduler/narwhal/internal/engine/model
            - github.com/narwhal-scheduler/narwhal/internal/engine/policy
            - github.com/narwhal-scheduler/narwhal/internal/engine/resource
        engine-cache:
          list-mode: lax
          files: ["**/internal/engine/cache/*.go", "!$test"]
          deny: *rest-of-engine
          allow:
            - github.com/narwhal-scheduler/narwhal/internal/engine/collections
            - github.com/narwhal-scheduler/narwhal/internal/engine/model
            - github.com/narwhal-scheduler/narwhal/internal/engine/policy
            - github.com/narwhal-scheduler/narwhal/internal/engine/resource
            - github.com/narwhal-scheduler/narwhal/internal/engine/prediction
        engine-view:
          list-mode: lax
          files: ["**/internal/engine/view/*.go", "!$test"]
          deny: *rest-of-engine
          allow:
            - github.com/narwhal-scheduler/narwhal/internal/engine/collections
            - github.com/narwhal-scheduler/narwhal/internal/engine/model
            - github.com/narwhal-scheduler/narwhal/internal/engine/policy
            - github.com/narwhal-scheduler/narwhal/internal/engine/resource
            - github.com/narwhal-scheduler/narwhal/internal/engine/prediction
            - github.com/narwhal-scheduler/narwhal/internal/engine/cache
        engine-timelimit:
          list-mode: lax
          files: ["**/internal/engine/timelimit/*.go", "!$test"]
          deny: *rest-of-engine
          allow:
            - github.com/narwhal-scheduler/narwhal/internal/engine/collections
            - github.com/narwhal-scheduler/narwhal/internal/engine/model
            - github.com/narwhal-scheduler/narwhal/internal/engine/cache
        engine-placement:
          list-mode: lax
          files: ["**/internal/engine/placement/*.go", "!$test"]
          deny: *rest-of-engine
          allow:
            - github.com/narwhal-scheduler/narwhal/internal/engine/collections
            - github.com/narwhal-scheduler/narwhal/internal/engine/model
            - github.com/narwhal-scheduler/narwhal/internal/engine/policy
            - github.com/narwhal-scheduler/narwhal/internal/engine/resource
            - github.com/narwhal-scheduler/narwhal/internal/engine/prediction
            - github.com/narwhal-scheduler/narwhal/internal/engine/cache
        engine-pending:
          list-mode: lax
          files: ["**/internal/engine/pending/*.go", "!$test"]
          deny: *rest-of-engine
          allow:
            - github.com/narwhal-scheduler/narwhal/internal/engine/collections
            - github.com/narwhal-scheduler/narwhal/internal/engine/model
            - github.com/narwhal-scheduler/narwhal/internal/engine/policy
            - github.com/narwhal-scheduler/narwhal/internal/engine/resource
            - github.com/narwhal-scheduler/narwhal/internal/engine/prediction
            - github.com/narwhal-scheduler/narwhal/internal/engine/cache
            - github.com/narwhal-scheduler/narwhal/internal/engine/placement
        engine-gang:
          list-mode: lax
          files: ["**/internal/engine/gang/*.go", "!$test"]
          deny: *rest-of-engine
          allow:
            - github.com/narwhal-scheduler/narwhal/internal/engine/collections
            - github.com/narwhal-scheduler/narwhal/internal/engine/model
            - github.com/narwhal-scheduler/narwhal/internal/engine/policy
            - github.com/narwhal-scheduler/narwhal/internal/engine/resource
            - github.com/narwhal-scheduler/narwhal/internal/engine/prediction
            - github.com/narwhal-scheduler/narwhal/internal/engine/cache
            - github.com/narwhal-scheduler/narwhal/internal/engine/placement
        engine-preemption:
          list-mode: lax
          files: ["**/internal/engine/preemption/*.go", "!$test"]
          deny: *rest-of-engine
          allow:
            - github.com/narwhal-scheduler/narwhal/internal/engine/collections
            - github.com/narwhal-scheduler/narwhal/internal/engine/model
            - github.com/narwhal-scheduler/narwhal/internal/engine/policy
            - github.com/narwhal-scheduler/narwhal/internal/engine/resource
            - github.com/narwhal-scheduler/narwhal/internal/engine/prediction
            - github.com/narwhal-scheduler/narwhal/internal/engine/cache
            - github.com/narwhal-scheduler/narwhal/internal/engine/placement
        engine-admit:
          list-mode: lax
          files: ["**/internal/engine/admit/*.go", "!$test"]
          deny: *rest-of-engine
          allow:
            - github.com/narwhal-scheduler/narwhal/internal/engine/collections
            - github.com/narwhal-scheduler/narwhal/internal/engine/model
            - github.com/narwhal-scheduler/narwhal/internal/engine/policy
            - github.com/narwhal-scheduler/narwhal/internal/engine/resource
            - github.com/narwhal-scheduler/narwhal/internal/engine/prediction
            - github.com/narwhal-scheduler/narwhal/internal/engine/cache
            - github.com/narwhal-scheduler/narwhal/internal/engine/gang
            - github.com/narwhal-scheduler/narwhal/internal/engine/view
        engine-diagnosis:
          list-mode: lax
          files: ["**/internal/engine/diagnosis/*.go", "!$test"]
          deny: *rest-of-engine
          allow:
            - github.com/narwhal-scheduler/narwhal/internal/engine/collections
            - github.com/narwhal-scheduler/narwhal/internal/engine/model
            - github.com/narwhal-scheduler/narwhal/internal/engine/policy
            - github.com/narwhal-scheduler/narwhal/internal/engine/resource
            - github.com/narwhal-scheduler/narwhal/internal/engine/prediction
            - github.com/narwhal-scheduler/narwhal/internal/engine/cache
            - github.com/narwhal-scheduler/narwhal/internal/engine/placement
            - github.com/narwhal-scheduler/narwhal/internal/engine/gang
            - github.com/narwhal-scheduler/narwhal/internal/engine/preemption
            - github.com/narwhal-scheduler/narwhal/internal/engine/pending
        outside-engine:
          list-mode: lax
          files: ["$all", "!**/internal/engine/**"]
          deny: [{pkg: github.com/narwhal-scheduler/narwhal/internal/engine/, desc: the engine's other packages are private}]
          allow:
            - github.com/narwhal-scheduler/narwhal/internal/engine/model
            - github.com/narwhal-scheduler/narwhal/internal/engine/policy
            - github.com/narwhal-scheduler/narwhal/internal/engine/resource
        product:
          files: ["$all", "!$test", "!**/internal/kube/constraints/**", "!**/internal/testenv/**", "!**/cmd/sandbox/**", "!**/test/**"]
          deny:
            - pkg: k8s.io/kubernetes
              desc: in the product binary only kube/constraints imports it
            - pkg: github.com/narwhal-scheduler/narwhal/internal/testenv
              desc: the test control plane is never linked into the product
  exclusions:
    presets: [std-error-handling]

formatters:
  enable: [gofmt]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
