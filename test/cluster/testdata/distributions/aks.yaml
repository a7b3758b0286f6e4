moreLabels: {version: v20}
stanzas: |
  health {
      lameduck 5s
  }
  import custom/*.override
  template ANY ANY blocked.example.org {
      rcode NXDOMAIN
  }
blocks: import custom/*.server
custom:
  corp.server: |
    corp.test:53 {
        hosts {
            192.0.2.22 git.corp.test
        }
    }
