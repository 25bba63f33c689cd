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
  'FullIdentity', relreplident = 'f',
  'Columns', ARRAY(
    SELECT json_build_object(
      'Name', attname, 'Number', attnum, 'Type', base.typname, 'Category', base.typcategory, 'Generated', attgenerated <> '',
      'Identity', EXISTS (
        SELECT FROM pg_index
        WHERE indrelid = c.oid AND attnum = ANY (indkey[:indnkeyatts - 1]) AND indimmediate
          AND CASE relreplident WHEN 'd' THEN indisprimary WHEN 'i' THEN indisreplident END))
    FROM pg_attribute, LATERAL (
      WITH RECURSIVE domains AS (
        SELECT typname, typcategory, typbasetype FROM pg_type WHERE oid = atttypid
        UNION ALL
        SELECT t.typname, t.typcategory, t.typbasetype FROM pg_type t JOIN domains d ON t.oid = d.typbasetype)
      SELECT * FROM domains WHERE typbasetype = 0) base
    WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped ORDER BY attnum),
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
