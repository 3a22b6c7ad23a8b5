/** The ways into the log. */
import { type Context, DateTime, type Duration, Effect, Predicate, Result } from "effect"
import { Envelope, Message, RealTime, Retry, type Store, Tracing } from "waybill"
import * as Database from "../Database.ts"
import * as Migrations from "../Migrations.ts"
import { type IdConflict, type InTransaction, type NewRow, type NoTransaction, OutboxStore } from "../OutboxStore.ts"
import { insertOf, toValues, valueTypes } from "./outboxRows.ts"

/** What a sender can set on one message. */
export interface SendOptions extends Message.SendOptions {
  /** Sends it this long after now, by the store's clock. */
  readonly delay?: Duration.Input
  /** Sends it at this time, or at once if that has passed. */
  readonly at?: Date | DateTime.DateTime
}

/** What `enqueue` can fail with. */
export type EnqueueError = Message.InvalidMessage | NoTransaction | IdConflict | Store.StoreError

type Of<A> = Message.Message<string, A, unknown>
type Stored<A, E> = Effect.Effect<A, E | Message.InvalidMessage | IdConflict | Store.StoreError, OutboxStore>

const timingOf = (
  type: string,
  { delay, at }: SendOptions
): Result.Result<Omit<NewRow, "draft">, Message.InvalidMessage> => {
  if (delay === undefined && at === undefined) return Result.succeed({ state: "pending" })
  const invalid = (problem: string): Result.Result<never, Message.InvalidMessage> =>
    Result.fail(
      new Message.InvalidMessage({ reason: "Options", message: `Message "${type}" was not sent. ${problem}` })
    )
  if (delay !== undefined && at !== undefined) return invalid("Give it a delay or a time, not both.")
  if (delay !== undefined) {
    const delayMillis = RealTime.toMillis(delay)
    return delayMillis <= Retry.maxDelayMillis
      ? Result.succeed({ state: "scheduled", delayMillis: Math.max(0, delayMillis) })
      : invalid(`Its delay must be a duration of at most 100 years, such as "5 minutes".`)
  }
  const time = DateTime.isDateTime(at) ? DateTime.toEpochMillis(at) : Predicate.isDate(at) ? at.getTime() : NaN
  return time <= Envelope.maxTime
    ? Result.succeed({ state: "scheduled", at: Math.max(0, time) })
    : invalid("Its time must be a valid Date or DateTime before the year 10000.")
}

const toRow = <A>(
  message: Of<A>,
  payload: A,
  options: SendOptions,
  context?: Context.Context<never>
): Result.Result<NewRow, Message.InvalidMessage> =>
  Result.flatMap(Message.toDraft(message, payload, options, context), (draft) =>
    Result.map(timingOf(message.type, options), (timing) => ({ ...timing, draft }))
  )

/** Every payload is encoded before anything is written. */
const append = <A>(
  message: Of<A>,
  payloads: Iterable<A>,
  optionsOf: (payload: A) => SendOptions,
  transaction: "required" | "optional" | "forbidden"
): Stored<ReadonlyArray<string>, NoTransaction | InTransaction> =>
  Tracing.sending(
    message.type,
    Effect.fnUntraced(function* (context) {
      const rows: Array<NewRow> = []
      for (const payload of payloads) {
        const row = toRow(message, payload, optionsOf(payload), context)
        if (Result.isFailure(row)) return yield* row.failure
        rows.push(transaction === "forbidden" ? { draft: row.success.draft, state: "prepared" } : row.success)
      }
      yield* (yield* OutboxStore).append(rows, transaction)
      return rows.map((row) => row.draft.id)
    })
  )

const appendOne = <A, E>(
  message: Of<A>,
  payload: A,
  options: SendOptions,
  transaction: "required" | "optional" | "forbidden"
): Stored<string, E> =>
  Effect.map(
    append(message, [payload], () => options, transaction),
    ([id]) => id!
  ) as Stored<string, E>

/** Adds a message to the caller's transaction, and returns its id. It is published if, and only if, that commits. */
export const enqueue = <A>(
  message: Of<A>,
  payload: NoInfer<A>,
  options: SendOptions = {}
): Stored<string, NoTransaction> => appendOne(message, payload, options, "required")

/** Adds many messages to the caller's transaction, all or none. To give each its own id, make `options` a function. */
export const enqueueAll = <A>(
  message: Of<A>,
  payloads: Iterable<NoInfer<A>>,
  options: Omit<SendOptions, "id"> | ((payload: NoInfer<A>) => SendOptions) = {}
): Stored<ReadonlyArray<string>, NoTransaction> =>
  append(message, payloads, Predicate.isFunction(options) ? options : () => options, "required") as Stored<
    ReadonlyArray<string>,
    NoTransaction
  >

/** As `enqueue` inside a transaction. Outside one, the message commits by itself. */
export const send = <A>(message: Of<A>, payload: NoInfer<A>, options: SendOptions = {}): Stored<string, never> =>
  appendOne(message, payload, options, "optional")

/** Commits a message that waits for `confirm`, `cancel` or a `checkBack`. */
export const prepare = <A>(
  message: Of<A>,
  payload: NoInfer<A>,
  options: Message.SendOptions = {}
): Stored<string, InTransaction> => appendOne(message, payload, options, "forbidden")

/** One SQL statement that enqueues a message. */
export interface Statement {
  /** The message's id. */
  readonly id: string
  /** The statement, with `$1`, `$2` and so on. */
  readonly text: string
  readonly values: Array<string | null>
  /** The text around the values, for a library that takes a template: `sql(statement.strings, ...statement.values)`. */
  readonly strings: TemplateStringsArray
}

/**
 * The statement that enqueues a message, to run in another SQL library's transaction. A relay finds the row at its next
 * poll. It throws `InvalidMessage`, and the statement fails with a unique violation where `enqueue` has `IdConflict`.
 */
export const statement = <A>(
  message: Of<A>,
  payload: NoInfer<A>,
  options: SendOptions & Pick<Database.Options, "schema"> = {}
): Statement => {
  const s = Effect.runSync(Migrations.quoteSchema(options.schema ?? Database.defaultSchema))
  const row = Result.getOrThrow(toRow(message, payload, options))
  const columns = valueTypes.map((type) => (type === "bytea" ? "convert_to(?::text, 'UTF8')" : `?::text::${type}`))
  const strings = `${insertOf(s, `(select ${columns.join(", ")})`)}
   on conflict (id) do update set id = ${s}.id_conflict(o.id) where (o.type, o.body) <> (excluded.type, excluded.body)`.split(
    "?"
  )
  return {
    id: row.draft.id,
    text: strings.reduce((text, part, index) => `${text}$${index}${part}`),
    values: toValues(row).map((value) => (value instanceof Uint8Array ? new TextDecoder().decode(value) : value)),
    strings: Object.assign(strings, { raw: strings })
  }
}
