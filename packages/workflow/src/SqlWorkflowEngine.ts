/** Effect's `WorkflowEngine` on PostgreSQL. Any number of processes may run it at once. */
import { Context, Duration, Effect, Layer, type Scope } from "effect"
import { WebCrypto } from "effect/crypto"
import type { SqlClient } from "effect/sql"
import { type DurableDeferred, DurableClock, type Workflow, WorkflowEngine } from "effect/workflow"
import { Envelope, Pump, Store } from "waybill"
import { Database, type Migrations } from "waybill/outbox"
import type { Body } from "./internal/body.ts"
import * as Client from "./internal/client.ts"
import * as Codec from "./internal/codec.ts"
import * as Deferreds from "./internal/deferreds.ts"
import { prompt } from "./internal/digest.ts"
import * as Execution from "./internal/execution.ts"
import type { Journal } from "./internal/journal.ts"
import * as Leases from "./internal/leases.ts"
import { check, toMillis } from "./internal/options.ts"
import * as Races from "./internal/races.ts"
import { surely } from "./internal/sql.ts"
import * as Steps from "./internal/steps.ts"
import * as Suspects from "./internal/suspects.ts"
import * as Worker from "./internal/worker.ts"
import * as Runs from "./Runs.ts"
import type { WorkflowError } from "./WorkflowError.ts"

/** Options of `layer`. */
export interface Options extends Database.Options {
  /** The most runs of each workflow that this process executes at once. A run that waits takes none. Default 256. */
  readonly concurrency?: number
  /** How long a dead worker keeps its runs. Default 10 seconds. */
  readonly lease?: Duration.Input
  /** How long steps in flight may take at shutdown. One that is cut short runs again elsewhere. Default 2 seconds. */
  readonly drain?: Duration.Input
  /** How long finished runs are kept, and so how long their idempotency keys hold. Default 7 days. */
  readonly retention?: Duration.Input
}

/** Annotates one workflow with a `concurrency` of its own. */
export const Concurrency: Context.Reference<number | undefined> = Context.Reference("waybill/workflow/Concurrency", {
  defaultValue: (): number | undefined => undefined
})

type Engine = WorkflowEngine.WorkflowEngine["Service"]

const make = Effect.fnUntraced(function* (
  options: Options
): Effect.fn.Return<
  Context.Context<WorkflowEngine.WorkflowEngine | Runs.Runs>,
  Store.StoreError | Migrations.MigrationError,
  SqlClient.SqlClient | Scope.Scope
> {
  const leaseMillis = toMillis(options.lease ?? Pump.defaultLeaseMillis)
  yield* check(leaseMillis >= 100 && leaseMillis <= 86_400_000, "The lease must be from 100 milliseconds to 1 day.")
  const drainMillis = toMillis(options.drain ?? "2 seconds")
  yield* check(drainMillis >= 0 && drainMillis <= 86_400_000, "The drain must be a duration from zero to 1 day.")
  const retentionMillis = toMillis(options.retention ?? "7 days")
  yield* check(retentionMillis >= 0, `The retention must be a duration that is not negative, such as "7 days".`)
  const db = yield* Database.make(options, Runs.migrations)
  yield* Database.requireReadCommitted(db, "The workflow engine")
  const live = new Map<string, Journal>()
  const workers = new Map<string, Worker.Worker>()
  const registered = new Set<string>()
  const runs = yield* Runs.make(db, (id) => live.get(id)?.nudge())
  const leases = yield* Leases.make(db, leaseMillis)
  const client = yield* Client.make(db, runs, leases, workers)

  /** Effect's API ignores a request for a run that is unknown or has finished. */
  const steer = (change: Store.Op<void, WorkflowError>): Effect.Effect<void> =>
    surely(
      db,
      Effect.catchTag(change, "WorkflowError", () => Effect.void)
    )
  const cancel = (id: string): Effect.Effect<void> => steer(runs.cancel(id))

  const shared: Worker.Shared = {
    db,
    runs,
    leases,
    leaseMillis,
    drainMillis,
    live,
    cancel,
    guard: Suspects.make(),
    onRest: client.onRest
  }
  yield* Pump.prune("Pruning runs", retentionMillis, runs.prune)

  const register = Effect.fnUntraced(function* (
    workflow: Workflow.Any,
    body: Body
  ): Effect.fn.Return<void, never, Scope.Scope> {
    const name = workflow._tag
    const slots = Context.get(workflow.annotations, Concurrency) ?? options.concurrency ?? 256
    yield* check(slots >= 1, `The concurrency of ${Codec.quote(name)} must be at least 1.`)
    yield* check(Envelope.fits(name), `The name ${Codec.quote(name)} must be text of at most 255 bytes.`)
    yield* check(!registered.has(name), `Two workflows are named ${Codec.quote(name)}. Give each its own name.`)
    yield* Effect.acquireRelease(
      Effect.sync(() => registered.add(name)),
      () => Effect.sync(() => registered.delete(name))
    )
    const worker = yield* Worker.run(shared, workflow, body, Math.floor(slots)).pipe(
      Effect.provideService(WorkflowEngine.WorkflowEngine, engine),
      Effect.provideService(DurableClock.InMemoryThreshold, Duration.zero),
      Effect.updateService(WebCrypto.WebCrypto, prompt)
    )
    yield* Effect.acquireRelease(
      Effect.sync(() => workers.set(name, worker)),
      () => Effect.sync(() => workers.delete(name))
    )
    const announce = `insert into ${db.schema}.workflows values ($1::text) on conflict do nothing`
    yield* surely(db, db.query(announce, [name]))
  })

  const deferredDone = Effect.fnUntraced(function* (
    deferred: DurableDeferred.AnyWithProps,
    { workflowName, executionId, deferredName, exit }: Parameters<WorkflowEngine.Encoded["deferredDone"]>[0]
  ): Effect.fn.Return<void> {
    const key = Execution.keyOf("deferred", deferredName)
    const encoded = yield* Effect.orDie(Codec.encodeExit(`The result of ${Codec.quote(deferredName)}`, deferred, exit))
    const own = yield* Execution.Current
    if (own?.run.id === executionId && !own.journal.ending && !(yield* db.inTransaction)) {
      return yield* Races.finish(own, { ...key, ...encoded })
    }
    const run = { id: Envelope.fit(executionId), workflow: Envelope.fit(workflowName) }
    yield* surely(db, runs.deliver({ ...run, ...encoded, kind: "deferred", name: key.name }))
  })

  // Effect's own wrappers of the last three would decode each result again, and fail a run whose result does not decode.
  const engine: Engine = {
    ...WorkflowEngine.makeUnsafe({
      ...client,
      register,
      interrupt: (_, id) => cancel(id),
      interruptUnsafe: (_, id) => steer(runs.cancel(id, { force: true })),
      resume: (_, id) => steer(runs.resume(id)),
      scheduleClock: (_, { clock }) => Deferreds.scheduleClock(clock)
    } as Partial<WorkflowEngine.Encoded> as WorkflowEngine.Encoded),
    activityExecute: Steps.execute as Engine["activityExecute"],
    deferredResult: Deferreds.result as Engine["deferredResult"],
    deferredDone: deferredDone as Engine["deferredDone"]
  }
  return Context.make(WorkflowEngine.WorkflowEngine, engine).pipe(Context.add(Runs.Runs, runs))
})

/** The engine and its store. A process executes the workflows whose `toLayer` it is given, and can start any. */
export const layer = (
  options: Options = {}
): Layer.Layer<
  WorkflowEngine.WorkflowEngine | Runs.Runs,
  Store.StoreError | Migrations.MigrationError,
  SqlClient.SqlClient
> => Layer.effectContext(make(options))
