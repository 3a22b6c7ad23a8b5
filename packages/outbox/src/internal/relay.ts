/** Publishes the log's due rows, and marks as sent those that the broker confirms. */
import { Effect, Metric, type Scope } from "effect"
import { Broker, Envelope, Metrics, Publisher, Pump, RealTime, Store } from "waybill"
import { type Change, type Claimed, OutboxStore } from "../OutboxStore.ts"
import * as Receipts from "./receipts.ts"

/** How the relay runs. */
export interface Settings {
  readonly batchSize: number
  readonly receiptTimeoutMillis: number
  readonly retentionMillis: number
}

const isOutage = (error: Broker.BrokerError | undefined): boolean =>
  error?._tag === "Unavailable" || error?._tag === "Misconfigured"

const outcomeOf = (
  { envelope, fence, to, attempts }: Claimed,
  error: Broker.BrokerError | undefined,
  restMillis: number
): Change => {
  const row = { id: envelope.id, from: "pending", fence } as const
  if (!error) return { ...row, to: "sent" }
  const unsent = { ...row, reason: error.message, resendTo: to }
  if (error._tag === "Rejected") return { ...unsent, to: "failed", attempts: attempts + 1 }
  if (error._tag === "Unroutable") {
    return { ...unsent, to: "pending", attempts: attempts + 1, dueInMillis: Store.backoff(attempts + 1, 250, 60_000) }
  }
  // An outage is not the row's fault, so it does not lengthen the row's own backoff.
  return { ...unsent, to: "pending", dueInMillis: restMillis, inDoubt: error._tag === "Unavailable" && error.inDoubt }
}

/** Only another program can have written such a row, and the store has read just the start of it. */
const isTooLarge = ({ envelope }: Claimed): boolean => envelope.body.length > Envelope.maxBodyBytes
const tooLarge = new Broker.Rejected({ message: `The body is over the limit of ${Envelope.maxBodyBytes} bytes.` })

/** Runs the relay, the release of scheduled rows, receipts and retention, until the scope closes. */
export const run = Effect.fnUntraced(function* (
  settings: Settings
): Effect.fn.Return<void, never, OutboxStore | Broker.Broker | Scope.Scope> {
  const store = yield* OutboxStore
  const broker = yield* Broker.Broker
  const context = yield* Effect.context<never>()
  const name = "The relay"
  const expectReceipts = yield* Receipts.run(settings)
  let outages = 0

  /** Logs a row's first failure, but once for a batch, and an outage only when it begins. */
  const report = (
    rows: ReadonlyArray<Claimed>,
    errors: ReadonlyArray<Broker.BrokerError | undefined>
  ): Effect.Effect<void> => {
    const failed = errors.filter((error) => error !== undefined)
    Metrics.sent.updateUnsafe(errors.length - failed.length, context)
    for (const error of failed)
      Metric.withAttributes(Metrics.sent, { "error.type": error._tag }).updateUnsafe(1, context)
    const index = errors.findIndex((error, at) => error && (isOutage(error) ? outages <= 1 : rows[at]!.attempts === 0))
    return index < 0
      ? Effect.void
      : Effect.logWarning(
          `Message ${JSON.stringify(rows[index]!.envelope.id)} stays in the outbox. ${errors[index]!.message}`
        )
  }

  const work = Effect.fnUntraced(function* (claimed: ReadonlyArray<Claimed>): Effect.fn.Return<void> {
    if (claimed.some((row) => row.envelope.receipts)) yield* expectReceipts
    const sendable = claimed.filter((row) => !isTooLarge(row))
    const refused = claimed.filter(isTooLarge)
    const rows = [...sendable, ...refused]
    const errors = [...(yield* Publisher.publishAll(broker, sendable)), ...refused.map(() => tooLarge)]
    outages = errors.every(isOutage) ? outages + 1 : 0
    const restMillis = Store.backoff(errors.every(isOutage) ? outages : 5, 50, 2000)
    yield* report(rows, errors)
    yield* Store.persist(name, store.settle(rows.map((row, index) => outcomeOf(row, errors[index], restMillis))))
    // Resting keeps a backlog from being rewritten over and over while the broker is away.
    if (outages > 0 && rows.length >= settings.batchSize) yield* RealTime.sleep(restMillis)
  })

  yield* Pump.run({
    name,
    trigger: Pump.whenDue(store.watcher, "pending"),
    // One batch at a time: what is committed meanwhile makes the next one larger, and so cheaper. Full ones overlap.
    calmSlots: 1,
    slots: 3,
    size: settings.batchSize,
    claim: store.claim,
    work,
    renew: store.renew,
    release: (rows) =>
      store.settle(
        rows.map((row) =>
          outcomeOf(row, new Broker.Unavailable({ message: "The relay was shut down.", inDoubt: true }), 0)
        )
      )
  })
  yield* Pump.sweep({
    name: "The release of scheduled messages",
    trigger: Pump.whenDue(store.watcher, "scheduled"),
    size: 1000,
    restMillis: 0,
    batch: store.releaseScheduled
  })
  yield* Pump.prune("The retention of the outbox", settings.retentionMillis, store.prune)
})
