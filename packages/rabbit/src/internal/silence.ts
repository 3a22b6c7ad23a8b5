/**
 * Distrusts a consumer that gets no deliveries. When a queue is deleted just after a failover, or is declared again at
 * once, RabbitMQ may neither cancel its consumers nor send them anything more.
 */
import { Effect } from "effect"
import { RealTime } from "waybill"
import { type Failure, type Problem, unavailable } from "./connection.ts"

/** What can be asked of a consumer's channel. */
export interface Probe {
  /** How many consumers its queue has. */
  readonly consumers: Effect.Effect<number, Failure>
  readonly isSettled: () => boolean
}

/** The silence of one consumer, over all its channels. */
export interface Silence {
  /** Notes a delivery. */
  readonly broken: () => void
  /** Fails if the broker has forgotten the consumer, and ends when its channel should be exchanged for a new one. */
  readonly watch: (probe: Probe) => Effect.Effect<void, Problem>
}

/** The wait between two checks. It doubles with each channel that gets nothing. */
const wait = { shortest: 3000, longest: 24_000 }

/** Only a new channel is sure to be served, since the count of consumers does not say whose they are. */
export const make = ({ mayReopen }: { readonly mayReopen: boolean }): Silence => {
  let quietChecks = 0
  let millis = wait.shortest

  const watch = Effect.fnUntraced(function* (probe: Probe): Effect.fn.Return<void, Problem> {
    quietChecks = 0
    // A leader that is slow to answer is reported as having no consumers, so that counts only twice in a row.
    for (let misses = 0; misses < 2;) {
      yield* RealTime.sleep(millis)
      if (mayReopen && quietChecks >= 2 && probe.isSettled()) {
        millis = Math.min(millis * 2, wait.longest)
        return
      }
      const isMissing =
        quietChecks++ > 0 &&
        (yield* Effect.mapError(probe.consumers, ({ message }) => unavailable(`${message}.`))) === 0
      misses = isMissing ? misses + 1 : 0
    }
    return yield* unavailable("The broker has forgotten it.")
  })

  return {
    watch,
    broken: () => {
      quietChecks = 0
      millis = wait.shortest
    }
  }
}
