/** A store's way to Redis: checked at start-up, with calls that always end. */
import { Array as Arr, type Duration, Effect, type Scope, Semaphore } from "effect"
import { Redis } from "effect/persistence"
import { Envelope, RealTime, Store, Watcher } from "waybill"
import type { Script } from "./lua.ts"
import { problemWith } from "./settings.ts"

/** Options of both Redis layers. */
export interface Options {
  /** What the name of every key starts with. Services that share a Redis each need their own. Default `"waybill"`. */
  readonly prefix?: string
  /** How long a call waits for Redis before it fails with `StoreError`. Default 10 seconds. */
  readonly timeout?: Duration.Input
  /** Starts even if Redis does not persist its data or may evict it. Messages can then be lost. Default `false`. */
  readonly acceptDataLoss?: boolean
}

/** Runs a script, and gives the topics that it made due along with its result. */
export type Call = <Result>(
  script: Script<Result>,
  args: object,
  bodies?: ReadonlyArray<Uint8Array>
) => Store.Op<readonly [wakes: ReadonlyArray<string | number>, result: Result]>

/** Runs a script, and wakes the topics that it made due. */
export type Run = <Result>(script: Script<Result>, args: object, bodies?: ReadonlyArray<Uint8Array>) => Store.Op<Result>

/** What the Lua function `status` answers. */
export type Status = readonly [due: number, wait: number, paused: number]

/** Fails with a `StoreError`. */
export const refuse = (message: string): Store.Op<never> => Effect.fail(new Store.StoreError({ message }))

/** The milliseconds of an option, which must be more than none. */
export const positiveMillis = (option: string, input: Duration.Input): Store.Op<number> => {
  const millis = RealTime.toMillis(input)
  return millis > 0
    ? Effect.succeed(millis)
    : refuse(`The option "${option}" of a Redis layer must be a duration above zero, such as "5 seconds".`)
}

/** Lua's JSON has no lone surrogates and no infinity, and a script that fails half-way is not undone. */
const forLua = (_: string, value: unknown): unknown => {
  if (typeof value === "string") return value.toWellFormed()
  if (typeof value !== "number") return value
  return Math.ceil(Math.max(-Number.MAX_SAFE_INTEGER, Math.min(value, Number.MAX_SAFE_INTEGER))) || 0
}

const toBase64 = (body: Uint8Array): string => Buffer.from(body.buffer, body.byteOffset, body.length).toString("base64")

const toStoreError = (error: Redis.RedisError): Store.StoreError => {
  const detail = error.cause instanceof Error ? error.cause.message || error.cause.constructor.name : error.cause
  return new Store.StoreError({ message: `Redis failed: ${String(detail)}`, cause: error })
}

/** Checks the server, and returns the way to call the scripts of the store whose keys start with `<prefix>:<store>`. */
export const open = Effect.fnUntraced(function* (
  store: "inbox" | "outbox" | "logbook",
  options: Options
): Effect.fn.Return<Call, Store.StoreError, Redis.Redis> {
  const { prefix = "waybill", acceptDataLoss = false } = options
  if (prefix === "" || !Envelope.fits(prefix)) {
    return yield* refuse(`The Redis prefix must be text of 1 to ${Envelope.maxNameBytes} bytes, such as "waybill".`)
  }
  const redis = yield* Redis.Redis
  const timeoutMillis = yield* positiveMillis("timeout", options.timeout ?? "10 seconds")
  const bounded = <A>(command: Effect.Effect<A, Redis.RedisError>): Store.Op<A> =>
    RealTime.within(Effect.mapError(command, toStoreError), timeoutMillis, () =>
      refuse(`Redis did not answer within ${timeoutMillis} ms. Check that it is running and can be reached.`)
    )

  const problem = problemWith(String(yield* bounded(redis.send("INFO"))), acceptDataLoss)
  if (problem !== undefined) return yield* refuse(problem)

  // After a failover the old primary may keep its clients, and only a new connection finds the new one. One QUIT at a
  // time, or the later ones would close that connection too.
  const leaving = Semaphore.makeUnsafe(1)
  const leaveReplica = ({ cause }: Redis.RedisError): Effect.Effect<unknown> =>
    String(cause).includes("READONLY")
      ? leaving.withPermitsIfAvailable(1)(Effect.ignore(redis.send("QUIT")))
      : Effect.void

  return (script, args, bodies = []) =>
    bounded(
      Effect.suspend(() =>
        redis.eval(script)(`${prefix}:${store}`, JSON.stringify(args, forLua), ...bodies.map(toBase64))
      ).pipe(Effect.tapError(leaveReplica))
    )
})

/** Makes a store's watcher from its `look` script, and the way to run the scripts that wake it. */
export const watch = Effect.fnUntraced(function* (
  call: Call,
  options: { readonly name: string; readonly pollMillis: number; readonly look: Script<ReadonlyArray<Status>> }
): Effect.fn.Return<{ readonly watcher: Watcher.Watcher; readonly run: Run }, never, Scope.Scope> {
  const watcher = yield* Watcher.make({
    ...options,
    look: (topics) =>
      Effect.map(call(options.look, { topics }), ([, statuses]) =>
        statuses.map(([due, next, paused]) => ({
          due: due === 1,
          ...(next >= 0 && { next }),
          ...(paused >= 0 && { paused: paused === 1 })
        }))
      )
  })
  const run: Run = (script, args, bodies) =>
    Effect.map(call(script, args, bodies), ([wakes, result]) => {
      for (const [topic, millis] of Arr.chunksOf(wakes, 2)) watcher.wake(String(topic), Number(millis))
      return result
    })
  return { watcher, run }
})
