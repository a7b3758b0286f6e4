env: [{name: GOMEMLIMIT, value: 161MiB}]
stanzas: |
  health {
      lameduck 5s
  }
  log . {
      class error
  }
