# Prometheus rules for nearcache. "page" means that data is wrong or that requests fail, now or soon; "ticket" can
# wait for the morning. docs/operating/runbook.md says what to do.
groups:
  - name: nearcache
    rules:
      - alert: NearcacheOutboxFull
        expr: max by (cache_service) (nearcache_outbox_depth) > 131072
        labels: {severity: page}
        annotations:
          summary: "{{ $labels.cache_service }} has more deferred invalidations than it can hold"
          description: If Redis is not answering, the caches of further writes will be cleared once it does. Expect a cold cache.

      - alert: NearcacheWritesDeferred
        expr: max by (cache_service) (min_over_time(nearcache_outbox_depth[2m])) > 0
        for: 1m
        labels: {severity: page}
        annotations:
          summary: "{{ $labels.cache_service }} cannot deliver invalidations"
          description: Other instances may serve old values. Restore Redis, and do not restart instances, which loses their outboxes.

      - alert: NearcacheRedisDown
        expr: max by (cache_service, shard) (nearcache_breaker_open) == 1
        for: 2m
        labels: {severity: page}
        annotations:
          summary: "{{ $labels.cache_service }} cannot reach Redis at {{ $labels.shard }}"
          description: The origin takes the reads of that shard's keys, up to MaxLoads per cache and instance.

      - alert: NearcacheSheddingLoads
        expr: sum by (cache_service, cache) (rate(nearcache_shed_loads_total[1m])) > 0
        for: 2m
        labels: {severity: page}
        annotations:
          summary: "Reads of {{ $labels.cache }} in {{ $labels.cache_service }} fail with ErrOverloaded"
          description: The origin is slow, or Redis no longer shields it. Raise MaxLoads only if the origin has room.

      - alert: NearcacheLoadsFailing
        expr: |
          sum by (cache_service, cache) (rate(nearcache_load_errors_total[5m]))
            / sum by (cache_service, cache) (rate(nearcache_loads_total[5m])) > 0.1
        for: 5m
        labels: {severity: page}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the loads of {{ $labels.cache }} in {{ $labels.cache_service }} fail"
          description: StaleIfError, where it is set, hides this from callers only until its window ends.

      - alert: NearcacheRedisErrors
        expr: |
          sum by (cache_service) (rate(nearcache_redis_errors_total[5m]))
            / sum by (cache_service) (rate(nearcache_redis_read_duration_seconds_count[5m])) > 0.05
        for: 10m
        labels: {severity: ticket}
        annotations:
          summary: "Redis fails many commands of {{ $labels.cache_service }}"
          description: The log has the cause. A Redis that is out of memory answers, so no breaker opens.

      - alert: NearcacheBusNotVouching
        expr: min by (cache_service) (avg_over_time(nearcache_bus_vouching[5m])) < 0.5
        for: 5m
        labels: {severity: ticket}
        annotations:
          summary: "The bus of {{ $labels.cache_service }} does not vouch"
          description: The bound holds, but local copies live only MaxStaleness, so Redis takes more reads.

      - alert: NearcacheFlushing
        expr: max by (cache_service) (increase(nearcache_flushes_total[15m])) > 10
        labels: {severity: ticket}
        annotations:
          summary: "{{ $labels.cache_service }} keeps dropping every local copy"
          description: Messages are being lost. Check the channel's ACL, client-output-buffer-limit pubsub, and eviction.

      - alert: NearcacheWritesRepaired
        expr: sum by (cache_service) (increase(nearcache_repaired_writes_total[15m])) > 0
        labels: {severity: ticket}
        annotations:
          summary: "Redis has lost confirmed writes of {{ $labels.cache_service }}"
          description: They were repeated. Look for a failover, a flush or eviction.

      - alert: NearcacheRedisRestored
        expr: max by (cache_service) (increase(nearcache_restores_total[15m])) > 0
        labels: {severity: ticket}
        annotations:
          summary: "Every cache of {{ $labels.cache_service }} was cleared"
          description: Redis lost more than could be repaired, as after a restart from an old snapshot. The origin takes more loads for a while.

      - alert: NearcacheSlowPropagation
        expr: histogram_quantile(0.99, sum by (cache_service, le) (rate(nearcache_propagation_delay_seconds_bucket[5m]))) > 0.25
        for: 10m
        labels: {severity: ticket}
        annotations:
          summary: "Writes of {{ $labels.cache_service }} take {{ $value | humanizeDuration }} to reach other instances"
          description: The bound holds, but old values are served for longer than usual. Check CPU and the network.

      - alert: NearcacheAuditMismatch
        expr: sum by (cache_service, cache) (increase(nearcache_audit_mismatches_total[30m])) > 0
        labels: {severity: ticket}
        annotations:
          summary: "{{ $labels.cache }} in {{ $labels.cache_service }} differs from its origin"
          description: Some code path writes without invalidating. The log names the key.

      - alert: NearcacheOriginBehind
        expr: sum by (cache_service, cache) (rate(nearcache_behind_reads_total[5m])) > 0
        for: 10m
        labels: {severity: ticket}
        annotations:
          summary: "The origin of {{ $labels.cache }} in {{ $labels.cache_service }} returns old versions"
          description: A replica lags by more than MaxWait. If it lags by more than FenceTTL, old values get cached.

      - alert: NearcacheDecodeErrors
        expr: sum by (cache_service, cache) (rate(nearcache_decode_errors_total[5m])) > 0
        for: 15m
        labels: {severity: ticket}
        annotations:
          summary: "Records of {{ $labels.cache }} in {{ $labels.cache_service }} cannot be decoded"
          description: Two releases disagree about the type and overwrite each other's values. Raise Schema.

      - alert: NearcacheModeLeftOn
        expr: max by (cache_service, mode) (nearcache_mode{mode!="normal"}) == 1
        for: 1h
        labels: {severity: ticket}
        annotations:
          summary: "{{ $labels.cache_service }} is still in mode {{ $labels.mode }}"
          description: Call SetMode(ModeNormal) once the incident is over.

      - alert: NearcacheReplicaNotRead
        expr: max by (cache_service, replica) (nearcache_replica_in_use) == 0
        for: 15m
        labels: {severity: ticket}
        annotations:
          summary: "{{ $labels.cache_service }} does not read its Redis replica {{ $labels.replica }}"
          description: The primary takes its reads. The log says whether the replica is down, slow or behind.

      - alert: NearcacheStrictWritesWait
        expr: sum by (cache_service, holder) (rate(nearcache_strict_lease_waits_total[2m])) > 0
        for: 10m
        labels: {severity: ticket}
        annotations:
          summary: "Strict writes of {{ $labels.cache_service }} keep waiting out a lease: {{ $labels.holder }}"
          description: An instance keeps stalling or does not have the cache as Strict, or Redis keeps losing the leases.

      - alert: NearcacheIntentsOpen
        expr: sum by (cache_service) (rate(nearcache_intent_renewals_total[2m])) > 0
        for: 5m
        labels: {severity: ticket}
        annotations:
          summary: "Announced writes of {{ $labels.cache_service }} stay open"
          description: A commit hangs, or a Tx was prepared and never ended. Meanwhile its keys are loaded about once a second, or on each read if they are strict.

      - alert: NearcacheShortDependents
        expr: |
          sum by (cache_service, cache) (rate(nearcache_short_dependents_total[5m]))
            / sum by (cache_service, cache) (rate(nearcache_loads_total[5m])) > 0.9
        for: 30m
        labels: {severity: ticket}
        annotations:
          summary: "The dependencies of {{ $labels.cache }} in {{ $labels.cache_service }} make its values short-lived"
          description: They are right, but are loaded about once a second. The log says if there are too many dependencies, or one cannot be followed.

      - alert: NearcacheCounterRefusingAdds
        expr: sum by (cache_service, counter) (rate(nearcache_writebehind_refused_adds_total[2m])) > 0
        for: 2m
        labels: {severity: page}
        annotations:
          summary: "The counter {{ $labels.counter }} in {{ $labels.cache_service }} refuses adds"
          description: They are not counted. Restore Redis or the database, and do not restart instances, which loses their unsent adds.

      - alert: NearcacheCounterNotSaved
        expr: sum by (cache_service, counter) (rate(nearcache_writebehind_save_errors_total[5m])) > 0
        for: 10m
        labels: {severity: ticket}
        annotations:
          summary: "Save keeps failing for the counter {{ $labels.counter }} in {{ $labels.cache_service }}"
          description: Counts wait in Redis, up to MaxKeys. The log has the error.

      - alert: NearcacheCounterSetAside
        expr: max by (cache_service, counter) (nearcache_writebehind_aside_keys) > 0
        for: 30m
        labels: {severity: ticket}
        annotations:
          summary: "Counts of {{ $labels.counter }} in {{ $labels.cache_service }} have been set aside"
          description: Save keeps refusing their batches, so they wait in Redis while later adds are saved. The log names the keys.

      - alert: NearcacheCounterLostData
        expr: sum by (cache_service, counter) (increase(nearcache_writebehind_losses_total[30m]) + increase(nearcache_writebehind_repeats_total[30m])) > 0
        labels: {severity: ticket}
        annotations:
          summary: "Redis has lost data of the counter {{ $labels.counter }} in {{ $labels.cache_service }}"
          description: Some adds may be lost or counted twice. If there was no failover or restart, set maxmemory-policy to volatile-lru.
