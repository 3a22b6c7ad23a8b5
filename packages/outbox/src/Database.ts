/** Waybill's schema in the user's PostgreSQL: migrated, with queries and transactions that always end. */
import { Context, Effect, Fiber } from "effect"
import { SqlClient, SqlError } from "effect/sql"
import { RealTime, Store } from "waybill"
import { logbook } from "./internal/logbookTables.ts"
import * as Pooler from "./internal/pooler.ts"
import { sqlState, type Transaction, transactionsOf } from "./internal/transaction.ts"
import * as Migrations from "./Migrations.ts"

export { sqlState }

/** Options of every SQL layer. */
export interface Options {
  /** The PostgreSQL schema that holds Waybill's tables. Default `"waybill"`. */
  readonly schema?: string
  /** Whether start-up migrates the tables or only checks them. Default `"run"`. */
  readonly migrations?: "run" | "verify"
}

/** The schema unless one is given. */
export const defaultSchema = "waybill"

/** Waybill's view of a database. */
export interface Database {
  readonly sql: SqlClient.SqlClient
  /** The schema's name, quoted. */
  readonly schema: string
  /** Whether the client is connected to a server itself, and not to a pooler or PGlite. */
  readonly isDirect: boolean
  /** Whether the calling fiber has a transaction of this client open. */
  readonly inTransaction: Effect.Effect<boolean>
  /**
   * Runs one statement, untraced, in the caller's transaction if there is one, and otherwise within a deadline. Cast
   * every parameter, and pass numbers as strings, so that one prepared statement serves all values.
   */
  readonly query: <Row extends object>(text: string, values?: ReadonlyArray<unknown>) => Store.Op<ReadonlyArray<Row>>
  /** As `query`, but planned every time: a plan kept from when a table was empty would read all of it. */
  readonly queryAfresh: Database["query"]
  /**
   * Runs the user's code in a new transaction that is bounded here and on the server. Such transactions never take the
   * pool's last connections, and the timeout starts when it is this one's turn. The error's `cause`
   * is the `SqlError` when the transaction itself fails.
   */
  readonly transaction: Transaction
}

/** A connection that is silent for this long is given up, so that a black hole in the network cannot stop a pump. */
const deadlineMillis = 10_000

/** Start-up may have to wait for another instance's migration. Longer ones are for `waybill migrate --print`. */
const migrationMillis = 120_000

/** Turns a driver's error into one that says what the server said. */
export const toStoreError = (error: SqlError.SqlError): Store.StoreError => {
  const { cause, _tag } = error.reason
  const detail = cause instanceof Error && cause.message !== "" ? cause.message : error.message
  const fix =
    _tag === "AuthenticationError" || _tag === "ConnectionError" || sqlState(error) === "3D000"
      ? " Check that it is running, and the host, port, user, password and database in its URL."
      : sqlState(error) === "42501"
        ? ' Grant the role that right. If it may not create Waybill\'s schema, create it for the role, or apply the SQL of "waybill migrate --print".'
        : ""
  return new Store.StoreError({ message: `PostgreSQL failed: ${detail}.${fix}`, cause: error })
}

const silent = (millis: number) => (): Store.Op<never> =>
  Effect.fail(
    new Store.StoreError({
      message: `PostgreSQL did not answer within ${millis / 1000} seconds. Check the network, and look for a lock that is held.`
    })
  )

/** A step of start-up. It is left behind at the deadline, since its rollback would wait for the same silent server. */
const starting = <A, E>(
  step: Effect.Effect<A, E | SqlError.SqlError>,
  millis: number
): Effect.Effect<A, Exclude<E, SqlError.SqlError> | Store.StoreError> =>
  Effect.acquireUseRelease(
    Effect.forkDetach(Effect.withTracerEnabled(step, false)),
    (fiber) => RealTime.within(Fiber.join(fiber), millis, silent(millis)),
    (fiber) => Effect.sync(() => fiber.interruptUnsafe())
  ).pipe(Effect.mapError((error) => (SqlError.isSqlError(error) ? toStoreError(error) : (error as never))))

/** Migrates the components, or verifies them, and returns the database. */
export const make = Effect.fnUntraced(function* (
  options: Options,
  ...components: ReadonlyArray<Migrations.Component>
): Effect.fn.Return<Database, Store.StoreError | Migrations.MigrationError, SqlClient.SqlClient> {
  const sql = (yield* SqlClient.SqlClient).withoutTransforms()
  const schema = yield* Migrations.quoteSchema(options.schema ?? defaultSchema)
  const isDirect = yield* starting(Pooler.isDirect(sql), deadlineMillis)
  const transaction = yield* starting(transactionsOf(sql, isDirect, toStoreError), deadlineMillis)
  const mode = options.migrations ?? "run"
  // The operators' tools create nothing, so the app installs their tables. It can run without them.
  const wanted = mode === "run" ? [...new Set([...components, logbook])] : components
  yield* starting(Migrations.apply(sql, schema, wanted, mode), migrationMillis)

  const querying =
    (prepared: boolean): Database["query"] =>
    <Row extends object>(text: string, values: ReadonlyArray<unknown> = []) =>
      Effect.withFiber((fiber) => {
        const open = Context.getOrUndefined(fiber.context, sql.transactionService)
        if (open !== undefined) {
          return SqlClient.activeTransactionConnection(open).pipe(
            Effect.flatMap((connection) =>
              connection[prepared ? "execute" : "executeUnprepared"](text, values, undefined)
            ),
            Effect.mapError(toStoreError)
          )
        }
        const statement = sql.unsafe<Row>(text, values)
        const rows = Effect.withTracerEnabled(prepared ? statement : statement.unprepared, false)
        return RealTime.within(Effect.mapError(rows, toStoreError), deadlineMillis, silent(deadlineMillis))
      })

  const inTransaction = Effect.withFiber((fiber) =>
    Effect.succeed(Context.getOrUndefined(fiber.context, sql.transactionService) !== undefined)
  )
  return { sql, schema, isDirect, inTransaction, query: querying(true), queryAfresh: querying(false), transaction }
})

/** Whether each statement at this isolation level sees the latest commits. PostgreSQL's "read uncommitted" is the same. */
export const isReadCommitted = (level: string): boolean => level.startsWith("read ")

/**
 * Refuses a client whose transactions keep one snapshot. A long handler or step could then never commit, since its lease
 * is renewed meanwhile, and the inbox could miss a duplicate that is pruned at that moment.
 */
export const requireReadCommitted = (db: Database, who: string): Store.Op<void> =>
  Effect.flatMap(
    db.query<{ level: string }>("select current_setting('default_transaction_isolation') as level"),
    ([row]) =>
      isReadCommitted(row!.level)
        ? Effect.void
        : new Store.StoreError({
            message:
              `${who} needs transactions that are "read committed", and this client's default is "${row!.level}". ` +
              `Give its PgClient startupParameters: { default_transaction_isolation: "read committed" }, or set that for its role.`
          })
  )

/** Whether the calling fiber has a transaction of any `SqlClient` open. Each keeps its own under a key of its own. */
export const inAnyTransaction: Effect.Effect<boolean> = Effect.withFiber((fiber) =>
  Effect.succeed([...fiber.context.mapUnsafe.keys()].some((key) => key.includes("/TransactionConnection/")))
)

/** Calls a function that returns a count. */
export const count = (db: Database, call: string, values: ReadonlyArray<string | number>): Store.Op<number> =>
  Effect.map(db.query<{ count: number }>(`select ${call} as count`, values.map(String)), ([row]) => row!.count)
