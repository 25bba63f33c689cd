# Prometheus rules for pgcdc. They take the followers of one job to share a slot. "page" means that data is wrong or
# that the database is in danger, now or soon; "ticket" can wait for the morning. contrib/pgcdc/README.md says what to do.
groups:
  - name: pgcdc
    rules:
      - alert: PgcdcLagging
        expr: max by (job) (pgcdc_lag_seconds) > 10
        for: 2m
        labels: {severity: page}
        annotations:
          summary: "The invalidations of {{ $labels.job }} are {{ $value | humanizeDuration }} late"
          description: Readers get old values for that long. Look for a huge transaction, and at Redis's CPU.

      - alert: PgcdcStalled
        expr: max by (job) (pgcdc_lag_seconds) > 10 and sum by (job) (increase(pgcdc_changes_total[2m])) == 0
        for: 1m
        labels: {severity: page}
        annotations:
          summary: "{{ $labels.job }} has changes waiting, and gets none through"
          description: Redis does not take writes, or a commit waits for a synchronous standby. Nothing is lost.

      # The second half keeps it firing for a day after the last follower has gone.
      - alert: PgcdcNotFollowing
        expr: |
          max by (job) (pgcdc_active) == 0
            or (max by (job) (max_over_time(pgcdc_active[1d])) unless max by (job) (pgcdc_active))
        for: 2m
        labels: {severity: page}
        annotations:
          summary: "No follower of {{ $labels.job }} reads the log"
          description: Nothing is invalidated, and the slot fills the server's disk. Start a follower, or drop the slot.

      - alert: PgcdcFailing
        expr: max by (job) (pgcdc_failing) == 1
        for: 5m
        labels: {severity: page}
        annotations:
          summary: "Something is wrong with the PostgreSQL, Redis or set-up of {{ $labels.job }}"
          description: The log has the cause, and the SQL that fixes a set-up.

      # Keep the threshold well under max_slot_wal_keep_size, and under the free space of the server's disk.
      - alert: PgcdcRetainingWAL
        expr: max by (job) (pgcdc_retained_bytes) > 5 * 1024 ^ 3
        for: 10m
        labels: {severity: page}
        annotations:
          summary: "The slot of {{ $labels.job }} keeps {{ $value | humanize1024 }}B of WAL"
          description: The follower is behind, or a long transaction holds the slot. A full disk stops the database.

      - alert: PgcdcUnmappedChanges
        expr: sum by (job) (increase(pgcdc_unmapped_total[30m])) > 0
        labels: {severity: ticket}
        annotations:
          summary: "{{ $labels.job }} clears whole caches for changes that it cannot map to keys or write"
          description: Nothing is stale, but the origin takes more loads. The log names the table or the write, and the cause.
