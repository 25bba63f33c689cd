-- A table ($1, $2) and then its descendants, as the publication $3 sees them. It reads the catalogs and not
-- pg_publication_tables, which locks each table and so would wait for a migration.
WITH RECURSIVE family(oid, root) AS (
  SELECT c.oid, true FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE nspname = $1 AND relname = $2
  UNION
  SELECT inhrelid, false FROM pg_inherits JOIN family ON inhparent = family.oid
)
SELECT coalesce(json_agg(json_build_object(
  'Name', format('%I.%I', nspname, relname),
  'Kind', relkind,
  'Root', root,
  'Partition', relispartition,
  'Logged', relpersistence = 'p',
  'Storage', c.oid || '/' || relfilenode,
  'Schema', quote_ident(nspname),
  'Large', greatest(reltuples, pg_stat_get_live_tuples(c.oid)) > 10000 OR relpages > 1000,
  'Written', pg_stat_get_tuples_inserted(c.oid) + pg_stat_get_tuples_updated(c.oid) + pg_stat_get_tuples_deleted(c.oid),
  'FullIdentity', relreplident = 'f',
  'Referenced', EXISTS (SELECT FROM pg_constraint WHERE contype = 'f' AND confrelid = ANY (line)),
  'Columns', ARRAY(
    SELECT json_build_object(
      'Name', attname, 'Number', attnum, 'Type', base.typname, 'Category', base.typcategory, 'Generated', attgenerated::text,
      'NotNull', attnotnull, 'Numbered', attidentity = 'a',
      'Loose', (SELECT NOT collisdeterministic FROM pg_collation WHERE oid = attcollation),
      'Width', CASE
        WHEN base.typname IN ('varchar', 'bpchar') AND base.typmod > 0 THEN base.typmod * 4
        WHEN base.typname = 'numeric' AND base.typmod > 0 THEN ((base.typmod - 4) >> 16) / 2 + 12
        WHEN base.typlen > 0 AND (base.typcategory = 'E' OR EXISTS (
          SELECT FROM pg_opclass JOIN pg_am am ON am.oid = opcmethod WHERE amname = 'btree' AND opcdefault AND opcintype = base.oid))
        THEN base.typlen + 7 END)
    FROM pg_attribute, LATERAL (
      WITH RECURSIVE domains AS (
        SELECT oid, typname, typcategory, typlen, typbasetype, greatest(atttypmod, typtypmod) AS typmod FROM pg_type WHERE oid = atttypid
        UNION ALL
        SELECT t.oid, t.typname, t.typcategory, t.typlen, t.typbasetype, greatest(d.typmod, t.typtypmod)
        FROM pg_type t JOIN domains d ON t.oid = d.typbasetype)
      SELECT * FROM domains WHERE typbasetype = 0) base
    WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped ORDER BY attnum),
  'Indexes', ARRAY(
    SELECT json_build_object(
      'Name', i.relname, 'Columns', names, 'Primary', indisprimary, 'Plain', plain,
      'Identity', CASE c.relreplident WHEN 'd' THEN indisprimary WHEN 'i' THEN indisreplident END)
    FROM pg_index JOIN pg_class i ON i.oid = indexrelid, LATERAL (
      SELECT array_agg(attname ORDER BY k) AS names, bool_and(attnotnull) AS filled,
        bool_and(opcdefault AND amname = 'btree' AND indcollation[k] = attcollation) AS plain
      FROM generate_series(0, indnkeyatts - 1) k
      JOIN pg_attribute ON attrelid = indrelid AND attnum = indkey[k]
      JOIN pg_opclass o ON o.oid = indclass[k] JOIN pg_am am ON am.oid = opcmethod) parts
    WHERE indrelid = c.oid AND indisunique AND indimmediate AND indisvalid AND indpred IS NULL AND indexprs IS NULL AND filled
    ORDER BY NOT indisprimary, indnkeyatts, indexrelid),
  'Others', ARRAY(
    SELECT json_build_object(
      'Name', o.pubname, 'Stored', to_jsonb(o) ->> 'pubgencols' = 's',
      'Columns', (SELECT array_agg(attname) FROM pg_attribute WHERE attrelid = prrelid AND attnum = ANY (prattrs)))
    FROM pg_publication o LEFT JOIN pg_publication_rel ON prpubid = o.oid AND prrelid = ANY (line)
    WHERE o.pubname <> $3 AND (o.pubupdate OR o.pubdelete) AND (o.puballtables OR prrelid IS NOT NULL OR EXISTS (
      SELECT FROM pg_publication_namespace JOIN pg_class a ON a.relnamespace = pnnspid WHERE pnpubid = o.oid AND a.oid = ANY (line)))
    ORDER BY o.pubname),
  'Filtered', EXISTS (
    SELECT FROM pg_publication_rel WHERE prpubid = p.oid AND prrelid = c.oid AND (prqual IS NOT NULL OR prattrs IS NOT NULL)),
  'Listings', ARRAY(
    SELECT p.oid WHERE puballtables
    UNION SELECT oid FROM pg_publication_rel WHERE prpubid = p.oid AND prrelid = ANY (line)
    UNION SELECT s.oid FROM pg_publication_namespace s JOIN pg_class a ON a.relnamespace = pnnspid WHERE pnpubid = p.oid AND a.oid = ANY (line)
    ORDER BY 1)
) ORDER BY NOT root, c.oid), '[]')
FROM family
JOIN pg_class c USING (oid)
JOIN pg_namespace n ON n.oid = relnamespace
CROSS JOIN LATERAL (SELECT c.oid || ARRAY(SELECT relid::oid FROM pg_partition_ancestors(c.oid)) AS line) ancestors
LEFT JOIN pg_publication p ON pubname = $3
