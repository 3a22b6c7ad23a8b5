/** The producer's log of messages, and the moves that a row can make in it. */
import { Context, Schema } from "effect"
import type { Broker, Envelope, Receipt, Store, Watcher } from "waybill"

/** Where a message is. */
export const State = Schema.Literals(["prepared", "scheduled", "pending", "sent", "received", "failed", "cancelled"])
export type State = typeof State.Type

/** `Outbox.enqueue` had no transaction to join. */
export class NoTransaction extends Schema.TaggedError<NoTransaction>()("NoTransaction", { message: Schema.String }) {}

/** `Outbox.prepare` ran inside a transaction, where it could not commit by itself. */
export class InTransaction extends Schema.TaggedError<InTransaction>()("InTransaction", { message: Schema.String }) {}

/** The log already has this id, for another type or body. */
export class IdConflict extends Schema.TaggedError<IdConflict>()("IdConflict", { id: Schema.String }) {
  override get message(): string {
    return `Message "${this.id}" already exists with another type or payload. Give each message an id of its own.`
  }
}

/** A message to append. With `delayMillis` or `at` it is `scheduled`, for no earlier than now. */
export interface NewRow {
  readonly draft: Envelope.Draft
  readonly state: "prepared" | "scheduled" | "pending"
  readonly delayMillis?: number
  readonly at?: number
}

/** A claimed message. `to` is set when it was resent to one subscriber. */
export interface Claimed extends Broker.Outgoing {
  readonly fence: string
  readonly attempts: number
}

/**
 * A move of one row, which is made only if the row is in the state `from`, and has the `fence` if one is given. It ends
 * any lease, and replaces `reason` and `resendTo`.
 *
 * | From | To | Also |
 * |---|---|---|
 * | prepared | prepared | Due again in `dueInMillis`. |
 * | prepared | pending | Released now. |
 * | pending | pending | Due again in `dueInMillis`. It keeps its key's turn. |
 * | pending | sent | Starts the wait for each receipt. It is `received` at once if all have already come. |
 * | pending | failed | It keeps its key's turn. |
 * | failed, sent, received | pending | A resend. It keeps its release time and position, and its receipts so far. |
 * | prepared, scheduled, pending, failed | cancelled | Unless `forced`, refused for a leased pending row, or one in doubt. |
 */
export interface Change {
  readonly id: string
  readonly from: State
  readonly fence?: string
  readonly to: State
  readonly dueInMillis?: number
  readonly reason?: string
  /** Replaces the count of attempts, if given. */
  readonly attempts?: number
  /** A publish may have landed. Once set, it stays. A claim also sets it when the one before was never settled. */
  readonly inDoubt?: boolean
  readonly resendTo?: string
  /** Cancels even a row that a publish may have landed for. */
  readonly forced?: boolean
}

/** What one expected subscriber has signed. */
export interface Signature {
  readonly subscriber: string
  readonly outcome: Receipt.Outcome | "unsigned"
  /** When the outcome last changed. */
  readonly at?: number
  readonly resends: number
}

/** A row of the log. */
export interface Row {
  readonly seq: number
  readonly id: string
  readonly state: State
  /** In a list, its body is empty unless `bodies` is set. Until it is released, `releasedAt` is when it was enqueued. */
  readonly envelope: Envelope.Envelope
  readonly attempts: number
  /** Why the last publish or check-back did not settle it. */
  readonly reason?: string
  /** Whether it was prepared and then released. */
  readonly confirmed?: boolean
  readonly scheduledAt?: number
  /** Absent on a row that waits behind its key. */
  readonly dueAt?: number
  readonly sentAt?: number
  readonly finishedAt?: number
  /** One for each expected subscriber. */
  readonly receipts: ReadonlyArray<Signature>
}

/** Selects rows of the log. */
export interface OutboxFilter extends Store.Filter {
  readonly state?: State
  readonly seq?: number
}

/** When a message without its final receipts is due to be resent. */
export interface ResendRules {
  readonly limit: number
  /** No row is resent sooner than this after its last copy left. */
  readonly timeoutMillis: number
  /** Probes of a silent subscriber are `timeoutMillis` apart at first, and that doubles up to this. */
  readonly maxProbeMillis: number
  /** A held or dead row is asked about this long after it was signed, then after waits that grow with that age. */
  readonly askAgainMillis: number
}

/** What every message store can do. */
export interface Service {
  /** Names this store in every envelope. It is made once, and shared by all instances. */
  readonly source: string
  /**
   * Its topics are `pending`, `scheduled`, and `receipts`, which is due once any receipt has been expected. A commit
   * that makes a row due wakes its topic.
   */
  readonly watcher: Watcher.Watcher
  /**
   * Appends all the rows or none. A row whose id is there with the same type and body is skipped. `transaction` says
   * whether the caller must, may or must not have one open; the rows join it if there is one.
   */
  readonly append: (
    rows: ReadonlyArray<NewRow>,
    transaction: "required" | "optional" | "forbidden"
  ) => Store.Op<void, NoTransaction | InTransaction | IdConflict>
  /**
   * Claims due pending rows. A keyed row gets its `position` when it is released, and of a key's pending and failed
   * rows only one has the turn; when that one is sent or cancelled, the lowest position has it next. The envelopes
   * carry `position`, `after` and `sentAt`.
   */
  readonly claim: (claim: Store.Claim) => Store.Op<ReadonlyArray<Claimed>>
  /** Claims the prepared rows of a type that have been due for `ageMillis`. A new one is due when it is appended. */
  readonly claimPrepared: (type: string, ageMillis: number, claim: Store.Claim) => Store.Op<ReadonlyArray<Claimed>>
  /** Makes due scheduled rows pending, in the order of their times, and returns how many. */
  readonly releaseScheduled: (limit: number) => Store.Op<number>
  /**
   * Picks the copies to resend, each `to` one subscriber, and notes that they leave now. For each subscriber, oldest first:
   * - Lost rows: unsigned and overdue, though it has signed for a copy that left later. Queues keep their order.
   * - If there are none, and a probe is due: one batch of unsigned, overdue rows. A signature resets the doubling,
   *   and one for its latest copy so far starts the wait again.
   * - Held and dead rows that are due to be asked about.
   */
  readonly claimResends: (rules: ResendRules) => Store.Op<ReadonlyArray<Broker.Outgoing>>
  /** Extends the leases that still hold. */
  readonly renew: (rows: ReadonlyArray<Claimed>, millis: number) => Store.Op<void>
  /** For each change, whether it was made. */
  readonly settle: (changes: ReadonlyArray<Change>) => Store.Op<ReadonlyArray<boolean>>
  /**
   * Records receipts, also for a row whose confirm is not recorded yet. A final outcome is never replaced, and a
   * receipt that no row expects is ignored. A sent row is finished once all are final, and `received` if all are done.
   */
  readonly sign: (receipts: ReadonlyArray<Receipt.Receipt>) => Store.Op<void>
  readonly find: (
    filter: OutboxFilter,
    paging: Store.Paging & { readonly bodies?: boolean }
  ) => Store.Op<Store.Page<Row>>
  /** Deletes up to `limit` rows that finished more than `ageMillis` ago: cancelled, or sent with no receipt to come. */
  readonly prune: (ageMillis: number, limit: number) => Store.Op<number>
}

/** The producer's log. `Outbox.layer`, `Outbox.layerWriter` and `RedisOutboxStore.layer` provide it. */
export class OutboxStore extends Context.Service<OutboxStore, Service>()("waybill/outbox/OutboxStore") {}
