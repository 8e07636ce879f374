# Prometheus rules. Scrape each collector by its own address, as the job `spanwire-collector`.
groups:
  - name: spanwire
    rules:
      - alert: SpanwireCollectorDown
        expr: up{job="spanwire-collector"} == 0 or absent(up{job="spanwire-collector"})
        for: 5m
        annotations:
          summary: A collector does not answer.
      - alert: SpanwireStoreDown
        expr: up{job="spanwire-collector"} == 1 unless on (job, instance) spanwire_store_spans
        for: 2m
        annotations:
          summary: A shard does not answer. Queries fail, and spans wait in the hosts' logs.
      - alert: SpanwireRefusesRequests
        expr: sum by (code) (rate(spanwire_collector_refusals_total{code=~"401|503"}[5m])) > 0.1
        for: 10m
        annotations:
          summary: With 503, collectors or shards are full or too few. With 401, a client has a wrong token.
      - alert: SpanwireStoresNothing
        expr: sum(rate(spanwire_collector_spans_total{outcome="stored"}[10m])) == 0
        for: 5m
        annotations:
          summary: No span has arrived for a quarter of an hour.
      - alert: SpanwireRejectsSpans
        expr: sum(increase(spanwire_collector_spans_total{outcome="rejected"}[15m])) > 0
        annotations:
          summary: Spans were malformed, and are lost.
      - alert: SpanwireMissesTraces
        expr: max by (reason) (rate(spanwire_sampling_traces_total{outcome="missed",reason!="unrecorded"}[5m])) > 0
        for: 10m
        annotations:
          summary: More traces matter than the cap allows. Look for an outage, or raise --rescue.
      - alert: SpanwireLogsTooShort
        expr: max(increase(spanwire_sampling_lost_total[15m])) > 0
        annotations:
          summary: Wanted spans were gone from a host's logs. Raise SPANWIRE_LOG_MAX.
      - alert: SpanwireRescuesLate
        expr: max(increase(spanwire_sampling_late_total[15m])) > 0
        annotations:
          summary: A host was over 15 minutes behind. Traces that it asked for may be stored in part.
      - alert: SpanwireDropsSpans
        expr: increase(spanwire_spans_dropped_total[15m]) > 0
        annotations:
          summary: A service could not write its spans. Check its log folder's disk and permissions.
