# Cases for "promtool test rules". In each, only the series named "bad" may fire, and not before its time.
rule_files: [../../../build/deploy/alerts/rules.yaml]
evaluation_interval: 1m
tests:
  - name: the API server is out of reach
    interval: 1m
    input_series:
      - {series: 'coredns_clusterrecords_apiserver_unreachable_seconds{instance="bad",zone="cluster.local."}', values: 0+60x10}
      - {series: 'coredns_clusterrecords_apiserver_unreachable_seconds{instance="restart",zone="cluster.local."}', values: 0+60x3 0x7}
    alert_rule_test:
      - {alertname: FleetDNSAPIServerOutOfReach, eval_time: 5m}
      - alertname: FleetDNSAPIServerOutOfReach
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: critical, instance: bad, zone: cluster.local.}
            exp_annotations: {summary: "bad has had no changes from the API server for 6m 0s, so cluster.local. is going stale."}

  - name: a fallback serves
    interval: 1m
    input_series:
      - {series: 'coredns_seqforward_failovers_total{instance="bad",to="first",reason="down"}', values: 0+9x5 45x30}
      - {series: 'coredns_seqforward_failovers_total{instance="bad",to="first",reason="rcode"}', values: 0x5 9+9x10 99x20}
      - {series: 'coredns_seqforward_upstream_state{instance="bad",to="first",state="failing"}', values: 0x5 1x30}
      - {series: 'coredns_seqforward_fallback_answers_total{instance="bad",to="second"}', values: 0+9x16 144x20}
      - {series: 'coredns_seqforward_failovers_total{instance="blip",to="first",reason="down"}', values: 0+9x2 18x30}
      - {series: 'coredns_seqforward_fallback_answers_total{instance="blip",to="second"}', values: 0+9x2 18x30}
      - {series: 'coredns_seqforward_failovers_total{instance="one-name",to="first",reason="rcode"}', values: 0+9x30}
      - {series: 'coredns_seqforward_fallback_answers_total{instance="one-name",to="second"}', values: 0+9x30}
      - {series: 'coredns_seqforward_failovers_total{instance="all-down",to="first",reason="down"}', values: 0+9x30}
      - {series: 'coredns_seqforward_fallback_answers_total{instance="all-down",to="second"}', values: 0x30}
    alert_rule_test:
      - {alertname: FleetDNSServingFromFallback, eval_time: 10m}
      - alertname: FleetDNSServingFromFallback
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: critical, instance: bad, to: first}
            exp_annotations: {summary: "bad is passing over first, so names that only that upstream knows can get wrong answers."}
      - {alertname: FleetDNSServingFromFallback, eval_time: 25m}

  - name: stale answers go on
    interval: 1m
    input_series:
      - {series: 'coredns_cache_served_stale_total{instance="bad"}', values: 0+120x20}
      - {series: 'coredns_cache_served_stale_total{instance="blip"}', values: 0 5000x19}
      - {series: 'coredns_cache_served_stale_total{instance="one-name"}', values: 0+2x20}
    alert_rule_test:
      - {alertname: FleetDNSServingStale, eval_time: 10m}
      - alertname: FleetDNSServingStale
        eval_time: 13m
        exp_alerts:
          - exp_labels: {severity: critical, instance: bad}
            exp_annotations: {summary: "bad gives 2 stale answers a second, because upstreams fail those names."}

  - name: express sheds
    interval: 1m
    input_series:
      - {series: 'coredns_express_shed_total{instance="bad",resource="workers"}', values: 0x20}
      - {series: 'coredns_express_shed_total{instance="bad",resource="seqforward"}', values: 0+480x20}
      - {series: 'coredns_express_kernel_drops_total{instance="bad"}', values: 0+480x20}
      - {series: 'coredns_express_shed_total{instance="burst",resource="workers"}', values: 0x20}
      - {series: 'coredns_express_kernel_drops_total{instance="burst"}', values: 0 90000x19}
    alert_rule_test:
      - {alertname: FleetDNSShedding, eval_time: 10m}
      - alertname: FleetDNSShedding
        eval_time: 13m
        exp_alerts:
          - exp_labels: {severity: critical, instance: bad}
            exp_annotations: {summary: "bad is overloaded, and sheds 16 questions a second. Its log names the heaviest sources."}

  - name: all upstreams of one stanza are down
    interval: 1m
    input_series:
      - {series: 'coredns_seqforward_upstream_state{instance="a",from="bad.",to="first",state="down"}', values: 1x5}
      - {series: 'coredns_seqforward_upstream_state{instance="a",from="bad.",to="first",state="up"}', values: 0x5}
      - {series: 'coredns_seqforward_upstream_state{instance="a",from="bad.",to="second",state="down"}', values: 0 1x4}
      - {series: 'coredns_seqforward_upstream_state{instance="a",from=".",to="first",state="down"}', values: 1x5}
      - {series: 'coredns_seqforward_upstream_state{instance="a",from=".",to="second",state="down"}', values: 0x5}
    alert_rule_test:
      - {alertname: FleetDNSAllUpstreamsDown, eval_time: 2m}
      - alertname: FleetDNSAllUpstreamsDown
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, instance: a, from: bad.}
            exp_annotations: {summary: "a has no upstream left for bad."}

  - name: a Cluster fails, while the leader and the reason change
    interval: 1m
    input_series:
      - {series: 'coredns_azuresync_cluster_ready{instance="a",zone="z",cluster_namespace="org",cluster_name="bad",reason="AzureError"}', values: 0x7 stale}
      - {series: 'coredns_azuresync_cluster_ready{instance="b",zone="z",cluster_namespace="org",cluster_name="bad",reason="AzureDenied"}', values: _x8 0x12}
      - {series: 'coredns_azuresync_cluster_ready{zone="z",cluster_name="new",reason="NotProvisioned"}', values: 0x20}
      - {series: 'coredns_azuresync_cluster_ready{zone="z",cluster_name="clash",reason="Conflict"}', values: 0x20}
      - {series: 'coredns_azuresync_cluster_ready{zone="z",cluster_name="taken",reason="NameTaken"}', values: 0x20}
      - {series: 'coredns_azuresync_cluster_ready{zone="z",cluster_name="good",reason="GSDNSZonesCreated"}', values: 1x20}
    alert_rule_test:
      - {alertname: FleetDNSSyncFailing, eval_time: 14m}
      - alertname: FleetDNSSyncFailing
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: critical, cause: cluster, zone: z, cluster_namespace: org, cluster_name: bad}
            exp_annotations: {summary: "The records of org/bad are not in sync. Its Events say why."}

  - name: the base zone or a watch fails
    interval: 1m
    input_series:
      - {series: 'coredns_azuresync_base_zone_up{zone="bad"}', values: 0x20}
      - {series: 'coredns_azuresync_base_zone_up{zone="blip"}', values: 0x5 1x15}
      - {series: 'coredns_azuresync_watch_up{instance="a",zone="z",kind="bad"}', values: 0x20}
      - {series: 'coredns_azuresync_watch_up{instance="b",zone="z",kind="bad"}', values: 1x20}
      - {series: 'coredns_azuresync_watch_up{instance="a",zone="z",kind="blip"}', values: 0x5 1x15}
    alert_rule_test:
      - {alertname: FleetDNSSyncFailing, eval_time: 14m}
      - alertname: FleetDNSSyncFailing
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: critical, cause: base_zone, zone: bad}
            exp_annotations: {summary: "The base zone bad cannot be read, so no delegation is made or removed."}
          - exp_labels: {severity: critical, cause: watch, zone: z, kind: bad}
            exp_annotations: {summary: "Changes to bad are not arriving for z."}

  - name: nobody leads
    interval: 1m
    input_series:
      - {series: 'coredns_azuresync_leader{instance="a",zone="bad-idle"}', values: 0x70}
      - {series: 'coredns_azuresync_leader{instance="a",zone="bad-gone"}', values: 1 stale}
      - {series: 'coredns_azuresync_leader{instance="a",zone="handover"}', values: 1 0x70}
      - {series: 'coredns_azuresync_leader{instance="b",zone="handover"}', values: 0 0 1x70}
    alert_rule_test:
      - {alertname: FleetDNSSyncFailing, eval_time: 4m}
      - alertname: FleetDNSSyncFailing
        eval_time: 65m
        exp_alerts:
          - exp_labels: {severity: critical, cause: no_leader, zone: bad-idle}
            exp_annotations: {summary: "No replica holds the Lease, so nothing is written for bad-idle."}
          - exp_labels: {severity: critical, cause: no_leader, zone: bad-gone}
            exp_annotations: {summary: "No replica holds the Lease, so nothing is written for bad-gone."}

  - name: a clean-up leaks
    interval: 1m
    input_series:
      - {series: 'coredns_azuresync_leaks_total{zone="bad"}', values: 0x4 1x70}
      - {series: 'coredns_azuresync_leaks_total{zone="long-ago"}', values: 3x75}
    alert_rule_test:
      - {alertname: FleetDNSSyncFailing, eval_time: 4m}
      - alertname: FleetDNSSyncFailing
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: critical, cause: leak, zone: bad}
            exp_annotations: {summary: "A deleted Cluster under bad has left something in Azure. The log says what."}
      - {alertname: FleetDNSSyncFailing, eval_time: 70m}

  - name: conflicts and orphans
    interval: 1m
    input_series:
      - {series: 'coredns_azuresync_conflicts{zone="z",cluster_namespace="org",cluster_name="bad"}', values: 2x20}
      - {series: 'coredns_azuresync_conflicts{zone="z",cluster_namespace="org",cluster_name="settled"}', values: 1x5 0x15}
      - {series: 'coredns_azuresync_orphans{zone="z",cluster_namespace="org",cluster_name="bad"}', values: 1x70}
      - {series: 'coredns_azuresync_orphans{zone="z",cluster_namespace="org",cluster_name="adopted"}', values: 1x30 stale}
    alert_rule_test:
      - {alertname: FleetDNSConflict, eval_time: 14m}
      - alertname: FleetDNSConflict
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: critical, zone: z, cluster_namespace: org, cluster_name: bad}
            exp_annotations: {summary: "Someone else has a name, zone or tag that org/bad should have."}
      - {alertname: FleetDNSOrphan, eval_time: 59m}
      - alertname: FleetDNSOrphan
        eval_time: 60m
        exp_alerts:
          - exp_labels: {severity: critical, zone: z, cluster_namespace: org, cluster_name: bad}
            exp_annotations: {summary: "bad.z is still delegated, and its Cluster has vanished."}
