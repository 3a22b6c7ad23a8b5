/** Numbered changes to Waybill's tables: run at start-up, verified, or printed for teams that migrate by hand. */
import { Effect, Schema } from "effect"
import type { SqlClient, SqlError } from "effect/sql"

/** The schema has a bad name, or its tables are not at a version that this code can use. */
export class MigrationError extends Schema.TaggedError<MigrationError>()("MigrationError", {
  message: Schema.String
}) {}

/** One step. Its number is its place in the component's list, from 1. */
export interface Migration {
  /** Code that knows fewer steps than this cannot use the tables after this step. */
  readonly oldestCode: number
  /** One statement in each string. `schema` is quoted. */
  readonly statements: (schema: string) => ReadonlyArray<string>
}

/** A group of tables with a history of its own, such as the outbox. */
export interface Component {
  readonly name: string
  readonly migrations: ReadonlyArray<Migration>
}

/**
 * The language and settings of a hot function. A queue's table is often empty when a plan is made and large soon after,
 * so they leave the planner only the indexes. `more` are further settings of the planner.
 */
export const byIndex = (...more: ReadonlyArray<string>): string =>
  [
    "language plpgsql",
    "enable_seqscan = off",
    "enable_bitmapscan = off",
    ...more,
    "jit = off",
    "plan_cache_mode = force_generic_plan"
  ].join(" set ")

/** What every component builds on. */
const base: Component = {
  name: "base",
  migrations: [
    {
      oldestCode: 1,
      statements: (schema) => [
        `create table ${schema}.versions (
          component text primary key,
          version integer not null,
          oldest_code integer not null
        )`,
        `create domain ${schema}.label as text collate "C"
          constraint at_most_255_bytes check (octet_length(value) <= 255)`,
        // Every time comes from here, so a test moves the clock by replacing this function.
        `create function ${schema}.now() returns timestamptz language sql stable as 'select statement_timestamp()'`,
        `create function ${schema}.from_now(millis float8) returns timestamptz language sql stable
          as $$ select ${schema}.now() + millis * interval '1 millisecond' $$`,
        `create function ${schema}.millis(at timestamptz) returns float8 language sql stable
          as $$ select floor(date_part('epoch', at) * 1000 + 0.0005) $$`,
        `create function ${schema}.millis_until(at timestamptz) returns float8 language sql stable
          as $$ select date_part('epoch', at - ${schema}.now()) * 1000 $$`,
        // A commit that was cancelled while it waited for a synchronous standby is visible, and a failover can still undo
        // it. A retry that finds its row calls this before it says "stored": only a transaction that writes waits again.
        `create function ${schema}.await_standby() returns void language plpgsql as $$
        begin
          perform from ${schema}.versions where component = 'base' for key share;
        end$$`
      ]
    }
  ]
}

/** The schema's name, quoted for SQL. */
export const quoteSchema = (name: string): Effect.Effect<string, MigrationError> =>
  /^[A-Za-z_][\w-]{0,62}$/.test(name)
    ? Effect.succeed(`"${name}"`)
    : Effect.fail(
        new MigrationError({
          message: `${JSON.stringify(name)} cannot name Waybill's schema. Use up to 63 letters, digits, _ and -, starting with a letter.`
        })
      )

/** The version of each component that is installed, and the oldest code that can use it. */
export type Installed = ReadonlyMap<string, { readonly version: number; readonly oldestCode: number }>

/** Reads which components the schema has. */
export const installed = Effect.fnUntraced(function* (
  sql: SqlClient.SqlClient,
  schema: string
): Effect.fn.Return<Installed, SqlError.SqlError> {
  // The catalog is read as a table: a cached lookup could miss what another instance created while this one waited.
  const tables = yield* sql.unsafe(
    `select from pg_tables where '"' || schemaname || '"' = $1::text and tablename = 'versions'`,
    [schema]
  ).values
  if (tables.length === 0) return new Map()
  const rows = yield* sql.unsafe(`select component, version, oldest_code from ${schema}.versions`).values
  return new Map(
    rows.map(([name, version, oldest]) => [String(name), { version: Number(version), oldestCode: Number(oldest) }])
  )
})

/** The statements that bring these components up to date from what is installed. */
export const statements = (schema: string, components: ReadonlyArray<Component>, from: Installed): Array<string> =>
  [base, ...components].flatMap(({ name, migrations }) =>
    migrations.flatMap((migration, index) =>
      index < (from.get(name)?.version ?? 0)
        ? []
        : [
            ...migration.statements(schema),
            `insert into ${schema}.versions values ('${name}', ${index + 1}, ${migration.oldestCode})
          on conflict (component) do update set version = excluded.version, oldest_code = excluded.oldest_code`
          ]
    )
  )

/** The same statements as a script for psql. It is empty when there is nothing to do. */
export const print = (schema: string, components: ReadonlyArray<Component>, from: Installed = new Map()): string => {
  const steps = statements(schema, components, from)
  if (steps.length === 0) return ""
  return ["begin", ...(from.size === 0 ? [`create schema if not exists ${schema}`] : []), ...steps, "commit"]
    .map((statement) => `${statement.replaceAll("\n        ", "\n")};\n`)
    .join("\n")
}

/** Brings the components up to date, or with `"verify"` fails if they are not. Any number of instances may race. */
export const apply = Effect.fnUntraced(function* (
  sql: SqlClient.SqlClient,
  schema: string,
  components: ReadonlyArray<Component>,
  mode: "run" | "verify"
): Effect.fn.Return<void, MigrationError | SqlError.SqlError> {
  if (mode !== "run" && mode !== "verify") {
    return yield* new MigrationError({ message: `Set migrations to "run" or "verify", not ${JSON.stringify(mode)}.` })
  }
  const found = yield* installed(sql, schema)
  for (const { name, migrations } of [base, ...components]) {
    if ((found.get(name)?.oldestCode ?? 0) > migrations.length) {
      return yield* new MigrationError({
        message: `The ${name} tables in schema ${schema} were migrated by a newer Waybill, and this version cannot use them. Upgrade waybill.`
      })
    }
  }
  if (statements(schema, components, found).length === 0) return
  if (mode === "verify") {
    return yield* new MigrationError({
      message: `Schema ${schema} lacks migrations that this version needs. Run "waybill migrate", or apply the SQL of "waybill migrate --print".`
    })
  }
  yield* sql.withTransaction(
    Effect.gen(function* () {
      yield* sql`set transaction isolation level read committed`
      yield* sql`set local idle_in_transaction_session_timeout = '30s'`
      yield* sql`select 1 from pg_advisory_xact_lock(hashtext(${`waybill ${schema}`}::text))`
      // Even "if not exists" needs the right to create schemas, which a role that was given one may lack.
      const schemas = yield* sql`select 1 from pg_namespace where '"' || nspname || '"' = ${schema}::text`
      if (schemas.length === 0) yield* sql.unsafe(`create schema ${schema}`).unprepared
      for (const statement of statements(schema, components, yield* installed(sql, schema))) {
        yield* sql.unsafe(statement).unprepared
      }
    })
  )
})
