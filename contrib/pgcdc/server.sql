-- What the checks need to know of the server, the role, the slot ($1) and the publication ($2).
SELECT json_build_object(
  'Version', current_setting('server_version_num')::int / 10000,
  'Replica', pg_is_in_recovery(),
  'WALLevel', current_setting('wal_level'),
  'MaxSenders', current_setting('max_wal_senders')::int,
  'MaxSlots', current_setting('max_replication_slots')::int,
  'UsedSlots', (SELECT count(*) FROM pg_replication_slots WHERE NOT temporary),
  'Unlimited', current_setting('max_slot_wal_keep_size') = '-1',
  'Synchronous', current_setting('synchronous_standby_names'),
  'Application', current_setting('application_name'),
  'Standbys', ARRAY(SELECT DISTINCT r.application_name FROM pg_stat_replication r JOIN pg_stat_activity a USING (pid) WHERE a.datid IS NULL),
  'Role', current_user,
  'RDS', current_setting('rds.logical_replication', true) IS NOT NULL OR to_regrole('rds_replication') IS NOT NULL,
  'MayAlterSystem', current_setting('allow_alter_system', true) IS DISTINCT FROM 'off',
  -- Amazon RDS grants the right through a role.
  'MayReplicate', EXISTS (
    SELECT FROM pg_roles
    WHERE rolname = current_user AND (rolsuper OR rolreplication) OR rolname = 'rds_replication' AND pg_has_role(oid, 'USAGE')),
  'Slot', (
    SELECT json_build_object(
      'Exists', true,
      'Active', active,
      'Lost', wal_status = 'lost',
      -- A slot that another follower is making has no plugin for a moment.
      'Foreign', (coalesce(nullif(plugin, ''), 'pgoutput'), database) IS DISTINCT FROM ('pgoutput', current_database()),
      'Confirmed', confirmed_flush_lsn - '0/0',
      'Lag', greatest(head - confirmed_flush_lsn, 0),
      'Retained', greatest(head - restart_lsn, 0))
    FROM pg_replication_slots, (SELECT CASE WHEN NOT pg_is_in_recovery() THEN pg_current_wal_lsn() END AS head) log
    WHERE slot_name = $1),
  'Publication', (
    SELECT json_build_object(
      'Revision', xmin::text,
      'Complete', pubinsert AND pubupdate AND pubdelete AND pubtruncate,
      'Updates', pubupdate AND pubdelete,
      'ViaRoot', pubviaroot,
      'Stored', to_jsonb(p) ->> 'pubgencols' = 's', -- a column since PostgreSQL 18
      'Wide', puballtables OR EXISTS (SELECT FROM pg_publication_namespace WHERE pnpubid = p.oid),
      'Tables', ARRAY(
        SELECT json_build_object('Name', format('%I.%I', nspname, relname), 'Filtered', prqual IS NOT NULL OR prattrs IS NOT NULL)
        FROM pg_publication_rel JOIN pg_class c ON c.oid = prrelid JOIN pg_namespace n ON n.oid = relnamespace WHERE prpubid = p.oid))
    FROM pg_publication p WHERE pubname = $2))
