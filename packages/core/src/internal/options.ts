/** What a user can say about a subscriber, with the defaults and the checks. */
import { Data, type Duration, type Effect, Predicate, Result, Schedule, Schema } from "effect"
import type { Envelope } from "../Envelope.ts"
import type { Failure } from "../Inbox.ts"
import type * as Message from "../Message.ts"
import * as Pump from "../Pump.ts"
import * as RealTime from "../RealTime.ts"
import * as Retry from "../Retry.ts"
import { problemWithName, problemWithType } from "./limits.ts"

/** A subscriber that cannot start as it is defined. */
export class InvalidSubscriber extends Schema.TaggedError<InvalidSubscriber>()("InvalidSubscriber", {
  message: Schema.String
}) {}

/** A handler fails with this to choose the next delay itself. It uses an attempt, so the schedule still sets the limit. */
export class RetryAfter extends Data.TaggedError("RetryAfter")<{
  readonly delay: Duration.Duration
  readonly message: string
  readonly cause?: unknown
}> {}

/** What a subscriber consumes. */
export interface Definition<M extends Message.Any> {
  readonly messages: ReadonlyArray<M>
  /** Hands each key's messages to the handler one at a time, in commit order. Every message type needs a `key`. */
  readonly ordered?: boolean
  /** How long a type or payload that no instance can read waits for new code before it is dead. Default 1 hour. */
  readonly unknownFor?: Duration.Input
  /** Message types to unbind from the queue. */
  readonly retired?: ReadonlyArray<string>
  /** Consumes a queue that another system owns, which is never declared or bound. */
  readonly existing?: {
    readonly queue: string
    /** The type of every message. Default: the CloudEvents type, the AMQP type, `__TypeId__` or the routing key. */
    readonly type?: M["type"]
    /** What tells a duplicate: a function, the AMQP or CloudEvents id, or nothing. */
    readonly id: ((payload: M["Type"], envelope: Envelope) => string) | "messageId" | "none"
  }
}

/** What a handler is told about the message that it has. */
export interface Delivery {
  readonly envelope: Envelope
  readonly subscriber: string
  /** From 1. */
  readonly attempt: number
  /** The same for every attempt at this message by this subscriber, and safe in an HTTP header. */
  readonly idempotencyKey: string
}

/** A message that a subscriber has given up on. */
export interface DeadLetter {
  readonly subscriber: string
  readonly envelope: Envelope
  readonly failures: ReadonlyArray<Failure>
}

/** How a subscriber runs. `E` is what its handlers fail with. */
export interface Options<E, R> {
  /** The delays between attempts. Default: exponential from 1 second, jittered, 10 retries. */
  readonly retry?: Schedule.Schedule<unknown, E, unknown, R>
  /** False makes a dead letter at once. Defects and timeouts are always retried. */
  readonly retryIf?: (error: E) => boolean
  /** Runs after a dead letter is stored. A crash just then skips it. */
  readonly onDead?: (letter: DeadLetter) => Effect.Effect<unknown, unknown, R>
  /** The most attempts, or batches, at once in this process. Default 16. */
  readonly concurrency?: number
  /** The most deliveries that are not yet acked. Default 256, or four batches if that is more. */
  readonly prefetch?: number
  /** The longest that one attempt may take. Default 60 seconds. */
  readonly timeout?: Duration.Input
  /** How long running attempts may take at shutdown. Default 20 seconds. */
  readonly drain?: Duration.Input
  /** How soon another instance takes over the retries of one that has died. Default 10 seconds. */
  readonly lease?: Duration.Input
  /** The most attempts in a window: in this process, or in all that share a provided `RateLimiter`. */
  readonly rateLimit?: { readonly limit: number; readonly window: Duration.Input }
  /** After this many different messages fail in a row, new ones start only now and then. Default 20. */
  readonly breaker?: number | false
}

/** Options with their defaults, and durations in milliseconds. */
export interface Settings extends Pick<Options<any, never>, "retryIf" | "onDead" | "rateLimit"> {
  readonly name: string
  readonly retry: Schedule.Schedule<unknown, any, unknown>
  readonly size: number
  readonly concurrency: number
  readonly prefetch: number
  readonly breaker: number
  readonly timeoutMillis: number
  readonly drainMillis: number
  readonly leaseMillis: number
  readonly unknownForMillis: number
}

const problemWithDefinition = ({
  messages,
  ordered,
  retired = [],
  existing
}: Definition<Message.Any>): string | undefined => {
  const types = messages.map((message) => message.type)
  const twice = [...types, ...new Set(retired)].find((type, index, all) => all.indexOf(type) !== index)
  const keyless = messages.find((message) => !message.key)
  if (types.length === 0) return "Give it at least one message type."
  if (twice !== undefined) return `"${twice}" is listed twice among its messages and retired types. Keep one.`
  if (ordered && keyless) return `It is ordered, but "${keyless.type}" has no key. Give that message type a key.`
  if (existing && !existing.queue) return "Set existing.queue to the name of the queue."
  if (existing && !Predicate.isFunction(existing.id) && existing.id !== "messageId" && existing.id !== "none") {
    return `Set existing.id to a function of the payload, "messageId", or "none" to do without de-duplication.`
  }
  if (existing?.type !== undefined && !types.includes(existing.type))
    return "existing.type must be one of its messages."
  return [...types, ...retired].map(problemWithType).find(Predicate.isString)
}

/** Applies the defaults, and refuses what cannot work. */
export const resolve = (
  name: string,
  definition: Definition<Message.Any>,
  options: Options<any, never> & { readonly size: number }
): Result.Result<Settings, InvalidSubscriber> => {
  const problems = [problemWithName(name), problemWithDefinition(definition)]
  const count = (option: string, value: number, max: number): number => {
    if (!Number.isInteger(value) || value < 1 || value > max)
      problems.push(`Set ${option} to a whole number from 1 to ${max}.`)
    return value
  }
  const millis = (option: string, input: Duration.Input, min: number): number => {
    const value = RealTime.toMillis(input)
    if (!(value >= min)) problems.push(`Set ${option} to a duration of at least ${min} ms, such as "30 seconds".`)
    return Math.min(value, Retry.maxDelayMillis)
  }
  if (options.retry !== undefined && !Schedule.isSchedule(options.retry)) {
    problems.push(`Set retry to a Schedule, such as Schedule.spaced("3 seconds").pipe(Schedule.upTo({ times: 4 })).`)
  }
  const size = count("size", options.size, 10_000)
  if (options.rateLimit) {
    count("rateLimit.limit", options.rateLimit.limit, 1e9)
    millis("rateLimit.window", options.rateLimit.window, 1)
  }
  const concurrency = count("concurrency", options.concurrency ?? 16, 10_000)
  const settings: Settings = {
    ...options,
    name,
    // A larger batch would reach the handler all at once, and so break the rate limit.
    size: Math.min(size, options.rateLimit?.limit ?? size),
    concurrency,
    retry: options.retry ?? Retry.defaultSchedule,
    prefetch: count("prefetch", options.prefetch ?? Math.max(256, 4 * size, 2 * concurrency), 65_535),
    breaker: options.breaker === false ? Infinity : count("breaker", options.breaker ?? 20, 1e6),
    timeoutMillis: millis("timeout", options.timeout ?? "60 seconds", 1),
    drainMillis: millis("drain", options.drain ?? "20 seconds", 0),
    leaseMillis: millis("lease", options.lease ?? Pump.defaultLeaseMillis, 100),
    unknownForMillis: millis("unknownFor", definition.unknownFor ?? "1 hour", 0)
  }
  const problem = problems.find(Predicate.isString)
  return problem === undefined ? Result.succeed(settings) : Result.fail(cannotStart(name, problem))
}

/** The error for a subscriber with this problem. */
export const cannotStart = (name: string, problem: string): InvalidSubscriber =>
  new InvalidSubscriber({ message: `Subscriber ${JSON.stringify(name)} cannot start. ${problem}` })
