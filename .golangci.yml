version: "2"

linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - errorlint
    - gocritic
    - misspell
    - modernize
    - nilnil
    - nolintlint
    - revive
    - unconvert
    - unparam
    - usestdlibvars
    - usetesting
  settings:
    misspell:
      ignore-rules: [transferer, transferers] # an interface of CoreDNS
    depguard:
      rules:
        pure-middle:
          files: ["**/internal/index/*", "**/internal/answer/*"]
          deny:
            - {pkg: k8s.io, desc: the index and the answering code know nothing of Kubernetes}
            - {pkg: sigs.k8s.io, desc: the index and the answering code know nothing of Kubernetes}
        pure-planner:
          files: ["**/azuresync/internal/plan/*"]
          deny:
            - {pkg: github.com/Azure, desc: the planner knows neither the SDK nor Kubernetes}
            - {pkg: k8s.io, desc: the planner knows neither the SDK nor Kubernetes}
        no-sockets:
          files: ["**/internal/failover/*"]
          deny:
            - {pkg: github.com/fleetdns/fleetdns/plugin/seqforward/internal/transport, desc: failover runs in virtual time}
        binary:
          files: ["!**/test/**"]
          deny:
            - {pkg: sigs.k8s.io/controller-runtime, desc: it registers flags and metrics when imported}
  exclusions:
    presets: [std-error-handling]

formatters:
  enable: [gofmt]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
