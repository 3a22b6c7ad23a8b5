/** Sends a channel's acks in as few frames as it can. A delivery tag means nothing on any other channel. */
import type { Channel, Message } from "amqplib"

/** The deliveries of one channel. */
export interface Acks {
  /** Notes a delivery. Tags must come in rising order. */
  readonly expect: (tag: number) => void
  /** Acks it within a few milliseconds. A second ack, or one after the channel closed, does nothing. */
  readonly ack: (tag: number) => void
  /** Whether every delivery's ack has been sent. */
  readonly isSettled: () => boolean
  /** Sends what is due, and nothing ever after. */
  readonly finish: () => void
}

/** Each frame costs a quorum queue a write to its log, and a late ack costs nothing while the prefetch has room. */
const lingerMillis = 20

/** Starts keeping a channel's acks. They linger until `enough` are due. */
export const make = (channel: Pick<Channel, "ack">, enough: number = 1): Acks => {
  let timer: NodeJS.Timeout | undefined
  const unacked = new Set<number>()
  const due = new Set<number>()

  const send = (deliveryTag: number, multiple: boolean): void => {
    try {
      channel.ack({ fields: { deliveryTag } } as Message, multiple)
    } catch {
      // The channel has closed, so the broker delivers the message again.
    }
  }

  const flush = (): void => {
    clearTimeout(timer)
    // A multiple ack covers every earlier tag, so it must stop before the first delivery that is still at work.
    let last: number | undefined
    for (const tag of unacked) {
      if (!due.delete(tag)) break
      unacked.delete((last = tag))
    }
    if (last !== undefined) send(last, true)
    for (const tag of due) {
      unacked.delete(tag)
      send(tag, false)
    }
    due.clear()
  }

  return {
    expect: (tag) => void unacked.add(tag),
    ack: (tag) => {
      if (!unacked.has(tag)) return
      if (due.size === 0) timer = setTimeout(flush, lingerMillis)
      if (due.add(tag).size === enough) setImmediate(flush)
    },
    isSettled: () => unacked.size === 0,
    finish: () => {
      flush()
      unacked.clear()
    }
  }
}
