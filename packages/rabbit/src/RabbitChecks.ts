/** Asks RabbitMQ what AMQP can tell about it, for `waybill doctor`. It creates nothing, and no queue gets a message. */
import type { ConfirmChannel } from "amqplib"
import { Effect, Result, type Scope } from "effect"
import { randomUUID } from "node:crypto"
import { type Broker, RealTime } from "waybill"
import * as Address from "./internal/address.ts"
import { call, type Connection, type Failure, open, openChannel } from "./internal/connection.ts"
import { nameOf, reply, setUpQueue } from "./internal/topology.ts"
import type { Url } from "./RabbitBroker.ts"

/** A subscriber's queue. `different`: its arguments are not Waybill's. `unknown`: the user may not ask. */
export interface Queue {
  readonly name: string
  readonly state: "quorum" | "different" | "unknown" | "missing"
  readonly messageCount?: number
  readonly consumerCount?: number
}

/** What one node says. */
export interface Node {
  readonly version: string
  readonly frameMax: number
  readonly hasExchange: boolean
  readonly queues: ReadonlyArray<Queue>
  /** Why a publish was not confirmed, if it was not. */
  readonly blocked?: string
}

type Asked<A> = Effect.Effect<Result.Result<A, Failure>, Broker.Unavailable>

/** A refusal closes its channel, so each question has its own. */
const ask = <A>(connection: Connection, question: (channel: ConfirmChannel) => Promise<A>): Asked<A> =>
  Effect.flatMap(
    openChannel(connection, (model) => model.createConfirmChannel()),
    (channel) => Effect.result(call(connection, () => question(channel)))
  )

/** Declaring what exists changes nothing, and is AMQP's only way to compare its arguments. */
const inspectQueue = Effect.fnUntraced(function* (
  connection: Connection,
  exchange: string,
  subscriber: string
): Effect.fn.Return<Queue, Broker.Unavailable> {
  const layout = { exchange, declare: true }
  const name = nameOf(layout, { name: subscriber })
  const found = yield* ask(connection, (channel) => channel.checkQueue(name))
  if (Result.isFailure(found)) return { name, state: found.failure.code === reply.notFound ? "missing" : "unknown" }
  for (const singleActive of [false, true]) {
    const queue = { name: subscriber, types: [], singleActive, prefetch: 1 }
    const same = yield* ask(connection, (channel) => setUpQueue(channel, layout, queue))
    if (Result.isSuccess(same)) return { ...found.success, name, state: "quorum" }
    if (same.failure.code !== reply.preconditionFailed) return { ...found.success, name, state: "unknown" }
  }
  return { ...found.success, name, state: "different" }
})

const inspectNode = Effect.fnUntraced(function* (
  address: Address.Address,
  exchange: string,
  subscribers: ReadonlyArray<string>
): Effect.fn.Return<Node, Broker.Unavailable | Broker.Misconfigured, Scope.Scope> {
  const connection = yield* open(address, "waybill doctor", undefined)
  const { serverProperties, frameMax } = connection.model.connection as unknown as {
    readonly serverProperties: { readonly version: string }
    readonly frameMax: number
  }
  // Newer brokers refuse the question of a user with no rights on the exchange, which says nothing about it.
  const found = yield* ask(connection, (channel) => channel.checkExchange(exchange))
  const hasExchange = Result.isSuccess(found) || found.failure.code === reply.accessRefused
  const queues = yield* Effect.forEach(hasExchange ? subscribers : [], (it) => inspectQueue(connection, exchange, it))
  // An alarm shows only to a connection that publishes. No queue has this name.
  const published = ask(connection, (channel) => {
    channel.publish("", `waybill-doctor-${randomUUID()}`, Buffer.alloc(0))
    return channel.waitForConfirms()
  })
  const isSilent = yield* RealTime.within(Effect.as(published, false), 3000, () => Effect.succeed(true))
  const blocked = connection.alarm() ?? (isSilent ? "no confirm in 3 seconds" : undefined)
  return { version: serverProperties.version, frameMax, hasExchange, queues, blocked }
}, Effect.scoped)

/** For each address in the URL, what its node says or why it says nothing. */
export const inspect = (options: {
  readonly url: Url
  readonly exchange: string
  readonly subscribers: ReadonlyArray<string>
}): Effect.Effect<
  ReadonlyArray<Result.Result<Node, Broker.Unavailable | Broker.Misconfigured>>,
  Broker.Misconfigured
> =>
  Effect.flatMap(Address.parseAll(options.url), (addresses) =>
    Effect.forEach(addresses, (it) => Effect.result(inspectNode(it, options.exchange, options.subscribers)), {
      concurrency: "unbounded"
    })
  )
