/** The one loop behind all background work: wait for a wake-up, claim rows under a lease, work, renew, drain. */
import { Array as Arr, Cause, Context, Effect, Fiber, FiberSet, Latch, type Scope } from "effect"
import { randomUUID } from "node:crypto"
import * as RealTime from "./RealTime.ts"
import * as Store from "./Store.ts"
import type { Watcher } from "./Watcher.ts"

/** Calls `wake` whenever there may be work, until the scope closes. */
export type Trigger = (wake: () => void) => Effect.Effect<unknown, never, Scope.Scope>

/** Wakes a pump when the store has a due row of the topic. */
export const whenDue =
  (watcher: Watcher, topic: string): Trigger =>
  (wake) =>
    watcher.watch(topic, (status) => status.due && wake())

/** Wakes a pump at a steady pace, for work that is not urgent. */
export const every =
  (millis: number): Trigger =>
  (wake) =>
    RealTime.sleep(millis).pipe(Effect.map(wake), Effect.forever, Effect.forkScoped)

/** How long a claim lasts when its process stops renewing it. */
export const defaultLeaseMillis: number = 10_000

/** A new lease, with a fence of its own. */
export const lease = (millis: number): Store.Lease => ({ fence: randomUUID(), millis })

/** Options of `run`. */
export interface Options<Row, R> {
  readonly name: string
  readonly trigger: Trigger
  /** The most jobs at once. */
  readonly slots: number
  /** The most jobs at once while claims come back short. Default `slots`. */
  readonly calmSlots?: number
  /** The most rows in one job. */
  readonly size: number
  readonly claim: (claim: Store.Claim) => Store.Op<ReadonlyArray<Row>>
  /** Does one job and settles its rows. Rows that it leaves unsettled come back when their lease ends. */
  readonly work: (rows: Arr.NonEmptyReadonlyArray<Row>) => Effect.Effect<unknown, Store.StoreError, R>
  readonly leaseMillis?: number
  /** Extends the leases of the rows being worked on. */
  readonly renew?: (rows: ReadonlyArray<Row>, millis: number) => Store.Op<unknown>
  /** Hands back the rows whose work a shutdown cut short. */
  readonly release?: (rows: ReadonlyArray<Row>) => Store.Op<unknown>
  /** How long running jobs may take at shutdown. */
  readonly drainMillis?: number
  /** Whether a job may rightly take any time, so that a restart would only begin it again. */
  readonly openEnded?: boolean
}

/** A running pump. */
export interface Pump {
  readonly name: string
  readonly wake: () => void
  /** Whether it has no job, and its last claim began after its last wake-up. */
  readonly isIdle: () => boolean
  /** How many rows it has worked on. */
  readonly worked: () => number
  /** For how many milliseconds it has been busy without finishing a claim or a job. */
  readonly stalledFor: () => number
  /** Says that a job has got further, though it has not ended. */
  readonly progressed: () => void
  /** As in the options. */
  readonly openEnded: boolean
}

/** The pumps that are running, for health checks and tests. The default set is shared by the whole process. */
export const Running: Context.Reference<Set<Pump>> = Context.Reference("waybill/Pump/Running", {
  defaultValue: () => new Set<Pump>()
})

/** Runs a pump until the scope closes. */
export const run = Effect.fnUntraced(function* <Row, R>(
  options: Options<Row, R>
): Effect.fn.Return<Pump, never, R | Scope.Scope> {
  const { name, slots, calmSlots = slots, size, renew, release, leaseMillis = defaultLeaseMillis } = options
  const jobs = new Set<ReadonlyArray<Row>>()
  const mayClaim = Latch.makeUnsafe(true)
  const hasJobs = Latch.makeUnsafe()
  let woken = true
  let hasBacklog = false
  let claiming = false
  let stopping = false
  let worked = 0
  let progressAt = performance.now()

  const isIdle = (): boolean => !woken && !claiming && jobs.size === 0
  const freeSlots = (): number => (hasBacklog ? slots : calmSlots) - jobs.size
  const poke = (): void => {
    if (woken && freeSlots() > 0) mayClaim.openUnsafe()
  }
  const wake = (): void => {
    if (isIdle()) progressAt = performance.now()
    woken = true
    poke()
  }
  const report = (cause: Cause.Cause<unknown>): Effect.Effect<void> =>
    Cause.hasInterruptsOnly(cause) ? Effect.void : Effect.logError(`${name} failed, and will try again.`, cause)

  // Finalizers run in reverse: drain, interrupt what is left, then hand its rows back.
  yield* Effect.addFinalizer(() =>
    release && jobs.size > 0 ? RealTime.bestEffort(release([...jobs].flat()), 2000) : Effect.void
  )
  const fibers = yield* FiberSet.make()
  const fork = yield* FiberSet.runtime(fibers)<R>()

  const start = (rows: Arr.NonEmptyReadonlyArray<Row>): void => {
    jobs.add(rows)
    hasJobs.openUnsafe()
    fork(
      Effect.suspend(() => options.work(rows)).pipe(
        Effect.catchCause(report),
        Effect.map(() => {
          jobs.delete(rows)
          worked += rows.length
          progressAt = performance.now()
          if (jobs.size === 0) hasJobs.closeUnsafe()
          poke()
        })
      )
    )
  }

  const claimOnce = Effect.suspend(() => {
    if (stopping) return Effect.void
    // Cleared before the claim, so that a row committed while it runs causes another.
    woken = false
    const limit = freeSlots() * size
    return Effect.map(options.claim({ limit, lease: lease(leaseMillis) }), (rows) => {
      hasBacklog = rows.length >= limit
      if (hasBacklog) woken = true
      progressAt = performance.now()
      Arr.chunksOf(rows, size).forEach(start)
    })
  })

  const loop = yield* Effect.gen(function* () {
    while (!stopping) {
      yield* mayClaim.await
      claiming = true
      yield* Effect.catchCause(Store.persist(name, claimOnce), (cause) =>
        Effect.andThen(report(cause), RealTime.sleep(1000))
      )
      claiming = false
      mayClaim.closeUnsafe()
      poke()
    }
  }).pipe(Effect.forkScoped)

  if (renew) {
    yield* hasJobs.await.pipe(
      Effect.andThen(RealTime.sleep(leaseMillis / 3)),
      Effect.andThen(
        Effect.suspend(() => (jobs.size > 0 ? Effect.ignore(renew([...jobs].flat(), leaseMillis)) : Effect.void))
      ),
      Effect.forever,
      Effect.forkScoped
    )
  }

  yield* Effect.addFinalizer(() => {
    stopping = true
    mayClaim.openUnsafe()
    return Effect.andThen(
      RealTime.bestEffort(Fiber.await(loop), 2000),
      RealTime.bestEffort(FiberSet.awaitEmpty(fibers), options.drainMillis ?? 2000)
    )
  })
  yield* options.trigger(wake)

  const pump: Pump = {
    name,
    wake,
    isIdle,
    worked: () => worked,
    stalledFor: () => (isIdle() ? 0 : performance.now() - progressAt),
    progressed: () => void (progressAt = performance.now()),
    openEnded: options.openEnded ?? false
  }
  const running = yield* Running
  yield* Effect.acquireRelease(
    Effect.sync(() => running.add(pump)),
    () => Effect.sync(() => running.delete(pump))
  )
  return pump
})

/**
 * Runs a store operation that needs no lease, such as pruning, again and again until it does less than `size` rows.
 * `restMillis` leaves the store to other work between two batches.
 */
export const sweep = (options: {
  readonly name: string
  readonly trigger: Trigger
  readonly size: number
  readonly restMillis: number
  readonly batch: (limit: number) => Store.Op<number>
}): Effect.Effect<Pump, never, Scope.Scope> =>
  run({
    ...options,
    slots: 1,
    claim: ({ limit }) => Effect.map(options.batch(limit), (count) => Array.from({ length: count })),
    work: () => RealTime.sleep(options.restMillis)
  })

/** Deletes finished rows once they are older than `retentionMillis`, in small batches. */
export const prune = (
  name: string,
  retentionMillis: number,
  batch: (ageMillis: number, limit: number) => Store.Op<number>
): Effect.Effect<unknown, never, Scope.Scope> =>
  Number.isFinite(retentionMillis)
    ? sweep({
        name,
        trigger: every(Math.min(60_000, Math.max(100, retentionMillis / 10))),
        size: 1000,
        restMillis: 50,
        batch: (limit) => batch(retentionMillis, limit)
      })
    : Effect.void
