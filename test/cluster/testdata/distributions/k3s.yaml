# With no lameduck, a pod exits as soon as it is told to.
stanzas: |
  health
  hosts /etc/coredns/NodeHosts {
      reload 1s
      fallthrough
  }
  import /etc/coredns/custom/*.override
blocks: import /etc/coredns/custom/*.server
files: {NodeHosts: "192.0.2.21 server.test\n"}
custom:
  alias.override: rewrite name alias.test server.test
  corp.server: |
    corp.test:53 {
        hosts {
            192.0.2.22 git.corp.test
        }
    }
