/** Checks the settings of PostgreSQL that the promises rest on. */
import { Effect } from "effect"
import { SqlClient } from "effect/sql"
import type { Store } from "waybill"
import { isReadCommitted, toStoreError } from "./Database.ts"
import { type Finding, finding } from "./Survey.ts"

const settings = [
  "server_version",
  "server_encoding",
  "fsync",
  "full_page_writes",
  "synchronous_commit",
  "synchronous_standby_names",
  "transaction_read_only",
  "default_transaction_isolation",
  "autovacuum"
] as const

type Facts = Record<(typeof settings)[number], string> & {
  readonly standbys: number
  readonly oldest: number
  readonly sees_all: boolean
}

const judge = (facts: Facts): ReadonlyArray<Finding> => {
  const on = (name: keyof Facts, otherwise: "warn" | "fail", risk: string): Finding =>
    finding(name, String(facts[name]), facts[name] !== "off", otherwise, `${risk} Set ${name} = on.`)
  const { server_version: version, server_encoding: encoding, standbys, oldest } = facts
  const isSynchronous = facts.synchronous_standby_names !== "" && facts.synchronous_commit !== "local"
  return [
    finding("version", version, Number.parseInt(version) >= 15, "fail", "Waybill needs PostgreSQL 15 or later."),
    finding("encoding", encoding, encoding === "UTF8", "fail", "Some ids and errors cannot be stored. Use UTF8."),
    on("fsync", "fail", "A power cut can lose committed messages."),
    on("synchronous_commit", "fail", "A crash can undo a commit whose message was already published or acked."),
    on("full_page_writes", "warn", "A power cut can corrupt tables, unless the file system never tears a page."),
    on("autovacuum", "fail", "The queues' tables will grow and slow down without end."),
    finding(
      "read-only",
      facts.transaction_read_only,
      facts.transaction_read_only === "off",
      "fail",
      "This is a standby, or the role cannot write. Connect to the primary."
    ),
    finding(
      "isolation",
      facts.default_transaction_isolation,
      isReadCommitted(facts.default_transaction_isolation),
      "warn",
      "Subscribers and workflows do not start with it. Set default_transaction_isolation = 'read committed' for their role."
    ),
    finding(
      "standbys",
      `${standbys}${standbys === 0 ? "" : isSynchronous ? ", synchronous" : ", asynchronous"}`,
      standbys === 0 || isSynchronous,
      "warn",
      "A failover can undo the latest commits. Set synchronous_standby_names."
    ),
    finding(
      "oldest transaction",
      `${oldest} s${facts.sees_all ? "" : " in this role; with pg_read_all_stats it would see all"}`,
      oldest < 600,
      "warn",
      "It holds back vacuum, which slows the queues. Find it in pg_stat_activity and end it."
    )
  ]
}

/** What the server is set to, as this role sees it. It changes nothing. */
export const findings: Effect.Effect<
  ReadonlyArray<Finding>,
  Store.StoreError,
  SqlClient.SqlClient
> = SqlClient.SqlClient.use((sql) =>
  sql.withoutTransforms().unsafe<Facts>(
    `select ${settings.map((name) => `current_setting('${name}') as ${name}`).join(", ")},
        pg_has_role('pg_read_all_stats', 'usage') as sees_all,
        (select count(*)::integer from pg_stat_replication r where not exists (
           select from pg_replication_slots where active_pid = r.pid and slot_type = 'logical')) as standbys,
        (select coalesce(date_part('epoch', now() - min(xact_start)), 0)::integer
         from pg_stat_activity where backend_type = 'client backend' and datname = current_database()) as oldest`
  )
).pipe(Effect.mapBoth({ onFailure: toStoreError, onSuccess: ([facts]) => judge(facts!) }))
