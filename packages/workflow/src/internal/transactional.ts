/** Runs a step in one transaction with its checkpoint. */
import { Cause, Context, Effect, Exit, Schema } from "effect"
import { SqlError } from "effect/sql"
import { Failure, RealTime, Store } from "waybill"
import { Database } from "waybill/outbox"
import * as Codec from "./codec.ts"
import * as Execution from "./execution.ts"
import type { Entry, Key } from "./history.ts"
import type { Written } from "./leases.ts"

/** Marks a step as transactional, with the milliseconds that one try may take. */
export const Timeout: Context.Reference<number | undefined> = Context.Reference("waybill/workflow/Step/Timeout", {
  defaultValue: (): number | undefined => undefined
})

interface Options {
  readonly step: Codec.Schemas & { readonly execute: Effect.Effect<unknown, unknown> }
  readonly key: Key
  readonly what: string
  readonly timeoutMillis: number
}

/** An outage uses up one try however long it lasts, so only a fault of the step's own making uses up all. */
const maxTries = 20
const triesForTimeout = 5

const sqlErrorOf = (error: unknown): SqlError.SqlError | undefined =>
  SqlError.isSqlError(error) ? error : error instanceof Store.StoreError ? sqlErrorOf(error.cause) : undefined

const stateOf = (error: unknown): string => {
  const sqlError = sqlErrorOf(error)
  return (sqlError && Database.sqlState(sqlError)) ?? ""
}

/** Effect does not count a server that is full, stopping, starting or read-only as worth another try. */
const isTransient = (error: unknown): boolean =>
  sqlErrorOf(error)?.isRetryable === true || /^(53|57|58|25006|25P0[34])/.test(stateOf(error))

const errorsOf = (cause: Cause.Cause<unknown>): ReadonlyArray<unknown> =>
  cause.reasons.flatMap((reason) =>
    reason._tag === "Fail" ? [reason.error] : reason._tag === "Die" ? [reason.defect] : []
  )

/** What to do about a try that did not commit. */
type Verdict =
  | { readonly next: "fail"; readonly cause: Cause.Cause<unknown> }
  | { readonly next: "retry" | "suspend"; readonly error: unknown }
  | { readonly next: "leave" }

const judgeFailure = Effect.fnUntraced(function* (
  db: Database.Database,
  errorSchema: Schema.Top,
  cause: Cause.Cause<unknown>
): Effect.fn.Return<Verdict> {
  // The step may have turned a lost connection into an error of its own, so the connection is asked.
  const lost = yield* Effect.match(db.query("select 1"), {
    onFailure: (error) => (stateOf(error) === "25P02" ? undefined : error),
    onSuccess: () => undefined
  })
  const transient = errorsOf(cause).find(isTransient) ?? lost
  if (transient !== undefined) return { next: "retry", error: transient }
  const undeclared = cause.reasons.filter((reason) =>
    reason._tag === "Fail" ? !Schema.is(errorSchema)(reason.error) : reason._tag === "Die" && sqlErrorOf(reason.defect)
  )
  return undeclared.length > 0
    ? { next: "suspend", error: Cause.squash(Cause.fromReasons(undeclared)) }
    : { next: "fail", cause }
})

const tryOnce = (
  { db, leases, run }: Execution.Execution,
  { step, key, what, timeoutMillis }: Options,
  position: number
): Effect.Effect<Verdict | { readonly next: "go on"; readonly entry: Entry; readonly written: Written }> =>
  db
    .transaction(
      { timeoutMillis },
      Effect.fnUntraced(function* () {
        const began = performance.now()
        const exit = yield* Effect.exit(Effect.scoped(step.execute))
        if (Exit.isFailure(exit))
          return yield* Effect.flatMap(judgeFailure(db, step.errorSchema, exit.cause), Effect.fail)
        const { outcome } = yield* Effect.orDie(Codec.encodeExit(what, step, exit))
        const entry: Entry = { ...key, outcome, position, took: performance.now() - began }
        const written = yield* leases.commit({ id: run.id, fence: run.fence, entries: [entry], crashes: 0, bytes: 0 })
        return written ? { next: "go on" as const, entry, written } : yield* Effect.fail<Verdict>({ next: "leave" })
      })
    )
    .pipe(
      Effect.catch((error) =>
        Effect.succeed<Verdict>(
          "next" in error
            ? error
            : { next: Cause.isTimeoutError(error) || isTransient(error) ? "retry" : "suspend", error }
        )
      )
    )

/** Gives the step's entry once it has committed. A failure of the step's own is passed on, to be recorded by itself. */
export const transact = (execution: Execution.Execution, options: Options): Effect.Effect<Entry, unknown> =>
  execution.journal.alone(
    Effect.fnUntraced(function* (position: number): Effect.fn.Return<Entry, unknown> {
      const { journal, leases, run } = execution
      for (let tries = 1; ; tries++) {
        const verdict = yield* tryOnce(execution, options, position)
        if (verdict.next === "go on") {
          journal.heard(verdict.written)
          return verdict.entry
        }
        if (verdict.next === "fail") return yield* Effect.failCause(verdict.cause)
        if (verdict.next === "leave") return yield* journal.halt("lost")

        // The reply to the COMMIT may be all that was lost.
        const committed = yield* leases.committed(run.id, options.key)
        if (committed) return committed
        if (Cause.isTimeoutError(verdict.error)) tries += triesForTimeout - 1
        const problem = `Step ${Codec.quote(options.key.name)} was rolled back. ${Failure.describe(verdict.error)}`
        if (verdict.next === "suspend" || tries >= maxTries) {
          return yield* Execution.suspend(
            execution,
            `${problem} Fix the cause or declare the error, then resume the run.`
          )
        }
        yield* Effect.logWarning(`${problem} It will be tried again.`)
        yield* RealTime.sleep(Store.backoff(tries, 20, 5000))
      }
    })
  )
