/** Sets a queue up and streams its deliveries, on one channel after another. */
import type { ConsumeMessage } from "amqplib"
import { Deferred, Effect, Exit, Fiber, Queue, type Scope, Stream } from "effect"
import type { Broker } from "waybill"
import * as Acks from "./acks.ts"
import { call, type Connection, type Problem, scopedChannel, unavailable } from "./connection.ts"
import type { Link } from "./link.ts"
import { persevere } from "./persevere.ts"
import * as Silence from "./silence.ts"
import * as Topology from "./topology.ts"
import * as Wire from "./wire.ts"

const maxPrefetch = 65_535

/** Consumes on a new channel until the scope closes. The result waits for that channel to fail, or to be due for a change. */
const subscribe = Effect.fnUntraced(function* (
  connection: Connection,
  layout: Topology.Layout,
  queue: Broker.Queue,
  deliveries: Queue.Queue<Broker.Delivery>,
  silence: Silence.Silence,
  isReopening: boolean
) {
  const name = Topology.nameOf(layout, queue)
  const channel = yield* scopedChannel(connection, (model) => model.createChannel())
  const acks = Acks.make(channel, Math.ceil(queue.prefetch / 4))
  const ended = Deferred.makeUnsafe<never, Problem>()
  const end = (reason: string): void => void Deferred.doneUnsafe(ended, Effect.fail(unavailable(reason)))
  let open = true
  channel.on("error", (error) => end(`${error.message}.`))
  channel.on("close", () => end("Its channel was closed."))
  // The broker delivers what is still buffered again, and in order, on the next channel.
  yield* Effect.addFinalizer(() => {
    open = false
    acks.finish()
    return Queue.clear(deliveries)
  })

  const receive = (message: ConsumeMessage | null): void => {
    if (message === null) return end("The broker cancelled it, as it does when a queue is deleted.")
    if (!open) return
    silence.broken()
    const { deliveryTag, routingKey, redelivered } = message.fields
    const envelope = Wire.decode(message.properties, message.content)
    acks.expect(deliveryTag)
    Queue.offerUnsafe(deliveries, { envelope, routingKey, redelivered, ack: Effect.sync(() => acks.ack(deliveryTag)) })
  }
  yield* call(connection, async () => {
    // Binding again would undo what another version has bound or retired meanwhile.
    await Topology.setUpQueue(channel, isReopening ? { ...layout, declare: false } : layout, queue)
    await channel.prefetch(Math.min(queue.prefetch, maxPrefetch))
    await channel.consume(name, receive)
  }).pipe(Effect.mapError((failure) => Topology.explain(`queue "${name}"`, failure, layout.declare && !queue.existing)))

  const watching = silence.watch({
    consumers: Effect.map(
      call(connection, () => channel.checkQueue(name)),
      (found) => found.consumerCount
    ),
    isSettled: acks.isSettled
  })
  return Effect.raceFirst(Deferred.await(ended), watching)
})

/** `Broker.consume`. Only the first attempt can fail it: later ones are logged and repeated. */
export const consume: (
  link: Link,
  layout: Topology.Layout,
  queue: Broker.Queue
) => Effect.Effect<Stream.Stream<Broker.Delivery>, Broker.Misconfigured, Scope.Scope> = Effect.fnUntraced(
  function* (link, layout, queue) {
    const deliveries = yield* Effect.acquireRelease(Queue.unbounded<Broker.Delivery>(), Queue.shutdown)
    const started = yield* Deferred.make<void, Problem>()
    // Another system's queue may be one that is deleted when its last consumer leaves.
    const silence = Silence.make({ mayReopen: !queue.existing })

    const onOneChannel = Effect.fnUntraced(function* (working: Effect.Effect<void>, isReopening: boolean) {
      if (Exit.isFailure(yield* Effect.exit(link.current))) yield* Deferred.succeed(started, undefined)
      yield* link.connected
      const over = yield* subscribe(yield* link.current, layout, queue, deliveries, silence, isReopening)
      yield* Deferred.succeed(started, undefined)
      yield* working
      yield* over
    }, Effect.scoped)
    const attempt = (working: Effect.Effect<void>): Effect.Effect<never, Problem> =>
      onOneChannel(working, false).pipe(
        Effect.andThen(Effect.forever(onOneChannel(working, true))),
        Effect.tapError((problem) => Deferred.fail(started, problem))
      )

    const name = `The consumer of "${Topology.nameOf(layout, queue)}"`
    const fiber = yield* Effect.forkScoped(persevere(name, link.reconnect, attempt))
    yield* Deferred.await(started).pipe(
      Effect.catchTag("Unavailable", () => Effect.void),
      Effect.tapError(() => Fiber.interrupt(fiber))
    )
    return Stream.fromQueue(deliveries)
  }
)
