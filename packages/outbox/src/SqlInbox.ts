/** The inbox on PostgreSQL, in the same database as the handlers' own tables. */
import { Context, Duration, Effect, Layer, type Scope } from "effect"
import { type SqlClient, SqlError } from "effect/sql"
import { Envelope, Inbox, type Receipt, Store, TransactionalInbox, Watcher } from "waybill"
import * as Database from "./Database.ts"
import { makeBrowse } from "./internal/findLetters.ts"
import { inboxClaims, leaseLostState } from "./internal/inboxClaims.ts"
import { inboxIntake } from "./internal/inboxIntake.ts"
import * as Rows from "./internal/inboxRows.ts"
import { inboxTables } from "./internal/inboxTables.ts"
import { inboxUpkeep } from "./internal/inboxUpkeep.ts"
import { type InvalidOption, millis } from "./internal/options.ts"
import * as Lookout from "./Lookout.ts"
import type * as Migrations from "./Migrations.ts"

/** Options of the inbox. */
export interface Options extends Database.Options {
  /** How long a handled message is remembered. Default 14 days. Keep it above the producers' retention. */
  readonly retention?: Duration.Input
}

/** The inbox's tables and functions. */
export const component: Migrations.Component = {
  name: "inbox",
  migrations: [
    { oldestCode: 1, statements: (s) => [...inboxTables(s), ...inboxIntake(s), ...inboxClaims(s), ...inboxUpkeep(s)] }
  ]
}

interface ClaimedColumns extends Rows.MessageColumns {
  readonly ordered: boolean
  readonly refusal: Inbox.Refusal | null
  readonly unsettled_claims: number
  readonly age: number
}

const isLeaseLost = (error: unknown): boolean =>
  error instanceof Store.StoreError &&
  SqlError.isSqlError(error.cause) &&
  Database.sqlState(error.cause) === leaseLostState

/** Makes the inbox. */
export const make = Effect.fnUntraced(function* (
  options: Database.Options & { readonly retentionMillis?: number } = {}
): Effect.fn.Return<
  TransactionalInbox.Service,
  Store.StoreError | Migrations.MigrationError,
  SqlClient.SqlClient | Scope.Scope
> {
  const db = yield* Database.make(options, component)
  const { query, schema: s } = db
  const { look, floor } = Lookout.make(db, "inbox_look")
  const watcher = yield* Watcher.make({
    name: "The inbox",
    pollMillis: 500,
    look
  })

  const store: Inbox.Service["store"] = Effect.fnUntraced(function* (subscriber, arrivals, lease) {
    if (arrivals.length === 0) return []
    const envelopes = arrivals.map((arrival) => arrival.envelope)
    const [row] = yield* query<{ outcomes: Array<Receipt.Outcome | "new"> }>(
      `select ${s}.inbox_store(${Rows.identityParameters}, $7::text[], $8::bytea[], $9::text[], $10::text[],
         $11::text[]::bigint[], $12::text[], $13::text[], $14::text, $15::float8) as outcomes`,
      [
        ...Rows.identityValues(subscriber, envelopes),
        ...Rows.arrivalValues(subscriber, arrivals),
        lease?.fence ?? null,
        String(lease?.millis ?? 0)
      ]
    )
    if (!lease) watcher.wake(subscriber)
    return row!.outcomes
  })

  const claim: Inbox.Service["claim"] = Effect.fnUntraced(function* (subscriber, { limit, newLimit, reader, lease }) {
    const rows = yield* query<ClaimedColumns>(
      `select ${Rows.messageColumns(true)}, position is not null as ordered, refusal, unsettled_claims, -${s}.millis_until(stored_at) as age
       from ${s}.inbox_claim($1::text, $2::integer, $3::integer, ${Store.maxClaimBytes}, $4::text, $5::text, $6::float8, to_timestamp($7::float8))`,
      [subscriber, limit, newLimit, reader, lease.fence, lease.millis, floor(subscriber)].map(String)
    )
    const entries = rows.map((row): Inbox.Entry => ({
      ...(Rows.toMessage(row) as Pick<Inbox.Entry, "envelope" | "attempts" | "failures">),
      fence: lease.fence,
      ordered: row.ordered,
      refusal: row.refusal ?? undefined,
      unsettledClaims: row.unsettled_claims,
      age: row.age
    }))
    if (Store.fillsClaim(entries)) watcher.wake(subscriber)
    return entries
  })

  const settle: Inbox.Service["settle"] = Effect.fnUntraced(function* (subscriber, changes) {
    const [result] = yield* query<{ written: Array<number>; promoted: boolean }>(
      `select * from ${s}.inbox_settle($1::text, $2::text::json, false)`,
      [subscriber, Rows.changesJson(changes)]
    )
    if (result!.promoted) watcher.wake(subscriber)
    for (const [, change] of changes) if (change._tag === "Due") watcher.wake(subscriber, change.millis)
    const written = new Set(result!.written)
    return changes.map((_, n) => written.has(n))
  })

  const beginOne = `${s}.inbox_begin_one($1, $2, $3, $4, $5, $6) as known`
  const beginMany = `${s}.inbox_begin(${Rows.identityParameters}) as known`
  const begin = (subscriber: string, envelopes: ReadonlyArray<Envelope.Envelope>): readonly [string, Array<unknown>] =>
    envelopes.length === 1
      ? [beginOne, [subscriber, ...Rows.identityOf(envelopes[0]!)]]
      : [beginMany, Rows.identityValues(subscriber, envelopes)]

  return {
    durable: true,
    retentionMillis: options.retentionMillis ?? Duration.toMillis(Inbox.defaultRetention),
    watcher,
    now: Database.count(db, `${s}.millis(${s}.now())`, []),
    register: (subscriber) =>
      Database.requireReadCommitted(db, `Subscriber "${subscriber}"`).pipe(
        Effect.andThen(
          query<{ paused: boolean }>(
            `insert into ${s}.subscribers as it values ($1::text) on conflict (name) do update set paused = it.paused returning paused`,
            [subscriber]
          )
        ),
        Effect.map(([row]) => row!)
      ),
    setPaused: (subscriber, paused) =>
      query(`update ${s}.subscribers set paused = $2::boolean where name = $1::text returning 1`, [
        Envelope.fit(subscriber),
        paused
      ]).pipe(
        Effect.tap(Effect.ignore(watcher.refresh)),
        Effect.map((rows) => rows.length > 0)
      ),
    store,
    ready: (subscriber, limit) =>
      Database.count(db, `${s}.inbox_ready($1::text, $2::integer, to_timestamp($3::float8))`, [
        subscriber,
        limit,
        floor(subscriber)
      ]),
    claim,
    settle,
    ...makeBrowse(db, watcher),
    prune: (subscriber, ageMillis, limit) =>
      Database.count(db, `${s}.inbox_prune($1::text, $2::float8, $3::integer)`, [subscriber, ageMillis, limit]),

    handleNew: (subscriber, envelopes, timeoutMillis, handle) =>
      db.transaction(
        { timeoutMillis, first: begin(subscriber, envelopes) },
        (row: { readonly known: Array<number> | null }) => {
          const known = new Set(row.known)
          return handle(envelopes.map((_, index) => !known.has(index + 1)))
        }
      ),
    // The rows are settled last, so that their locks, and their keys', are not held while the handler runs.
    handleClaimed: (subscriber, entries, timeoutMillis, handle) =>
      Effect.mapError(
        db.transaction(
          {
            timeoutMillis,
            last: [
              `select promoted from ${s}.inbox_settle($1::text, $2::text::json, true)`,
              [subscriber, Rows.changesJson(entries.map((entry) => [entry, { _tag: "Done" }]))]
            ],
            onCommit: ([{ promoted }]) => promoted && watcher.wake(subscriber)
          },
          () => handle
        ),
        (error) => (isLeaseLost(error) ? new TransactionalInbox.LeaseLost() : error)
      )
  }
})

/** Provides both `Inbox` and `TransactionalInbox`. */
export const layer = (
  options: Options = {}
): Layer.Layer<
  Inbox.Inbox | TransactionalInbox.TransactionalInbox,
  Store.StoreError | Migrations.MigrationError | InvalidOption,
  SqlClient.SqlClient
> =>
  Layer.effectContext(
    millis("retention", options.retention ?? Inbox.defaultRetention, 0).pipe(
      Effect.flatMap((retentionMillis) => make({ ...options, retentionMillis })),
      Effect.map((inbox) => Context.add(Context.make(Inbox.Inbox, inbox), TransactionalInbox.TransactionalInbox, inbox))
    )
  )
