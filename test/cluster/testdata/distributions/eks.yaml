moreLabels: {eks.amazonaws.com/component: coredns}
budget: true
