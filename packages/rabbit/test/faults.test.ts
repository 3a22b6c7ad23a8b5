import { startProxy } from "@waybill/servers"
import { describeWith, eventually, full, useRabbit } from "@waybill/servers/vitest"
import { connect } from "amqplib"
import { Effect, Exit, Fiber, Schedule, Scope, Stream } from "effect"
import { expect, vi } from "vitest"
import { RabbitBroker } from "waybill/rabbit"
import * as Topology from "../src/internal/topology.ts"
import {
  disposing,
  listen,
  Logs,
  message,
  outcomes,
  plain,
  publishAtLast,
  publishOne,
  queue,
  test,
  testAlone,
  until
} from "./support.ts"

describeWith(["rabbitmq"], "RabbitBroker under faults", () => {
  const rabbit = useRabbit({ settings: { max_message_size: 100_000 } })

  const setUp = Effect.fnUntraced(function* (options: Partial<RabbitBroker.Options> = {}, query = "") {
    const proxy = yield* disposing(() => startProxy(rabbit.port))
    const exchange = rabbit.namespace()
    const scope = yield* Scope.fork(yield* Effect.scope)
    const url = proxy.via(rabbit.url) + query
    const broker = yield* RabbitBroker.make({ url, exchange, ...options }).pipe(Scope.provide(scope))
    return { proxy, exchange, broker, close: Scope.close(scope, Exit.void) }
  })

  test("when the connection dies with confirms outstanding, every wait ends in doubt", function* () {
    const { proxy, broker } = yield* setUp()
    const consumer = yield* listen(broker)
    yield* publishAtLast(broker, message("first"))
    proxy.onData((bytes, direction) => {
      if (direction === "toServer" && bytes.includes("lost")) proxy.cut()
    })
    const batches = [[message("lost 1"), message("lost 2")], [message("lost 3")]]
    const errors = yield* Effect.forEach(batches, broker.publish, { concurrency: 2 })
    expect(errors.flat()).toMatchObject(Array(3).fill({ _tag: "Unavailable", inDoubt: true }))
    proxy.onData(undefined)
    yield* publishAtLast(broker, message("lost 1"))
    yield* consumer.waitFor("lost 1")
  })

  test("a confirm that never comes ends at the deadline, in doubt", function* () {
    const { proxy, broker } = yield* setUp({ confirmTimeout: "1 second" })
    yield* listen(broker)
    yield* publishAtLast(broker, message("first"))
    proxy.blackHole("toClient")
    const error = yield* publishOne(broker, message("silent"))
    expect(error).toMatchObject({ inDoubt: true, message: expect.stringContaining("within 1000 ms") })
    proxy.heal()
    yield* publishAtLast(broker, message("after"))
  })

  test("an ack after its channel was replaced acks no other message", function* () {
    const { proxy, broker } = yield* setUp()
    const consumer = yield* listen(broker)
    yield* broker.publish([message("a"), message("b")])
    yield* consumer.wait(2)
    yield* consumer.got[0]!.ack
    proxy.cut()
    yield* publishAtLast(broker, message("c"))
    yield* consumer.waitFor("c")
    for (const stale of consumer.got.slice(0, 2)) yield* stale.ack
    yield* consumer.close
    expect(yield* (yield* listen(broker)).waitFor("c")).toContain("b")
  })

  test("deliveries that were buffered for a lost channel are dropped", function* () {
    const { proxy, broker, exchange } = yield* setUp()
    const stream = yield* broker.consume(queue())
    let copies = 0
    proxy.onData((bytes, direction) => {
      if (direction === "toClient" && bytes.includes("buffered")) copies++
    })
    yield* broker.publish([message("buffered")])
    yield* until(() => copies === 1)
    yield* plain(rabbit.url, (channel) => channel.checkExchange(exchange))
    proxy.cut()
    yield* until(() => copies === 2)
    expect(yield* Stream.runCollect(Stream.take(stream, 1))).toMatchObject([{ redelivered: true }])
  })

  test("a quiet consumer's new channel does not bind a type that another version has retired", function* () {
    const { proxy, broker, exchange } = yield* setUp()
    yield* listen(broker)
    const retiring = { ...queue(), types: [], retired: queue().types }
    yield* plain(rabbit.url, (channel) => Topology.setUpQueue(channel, { exchange, declare: true }, retiring))
    const basicConsume = Buffer.from([0, 60, 0, 20])
    let hasReopened = false
    proxy.onData((bytes, direction) => {
      if (direction === "toServer" && bytes.includes(basicConsume)) hasReopened = true
    })
    yield* until(() => hasReopened)
    expect(yield* publishOne(broker, message("retired"))).toMatchObject({ _tag: "Unroutable" })
  })

  test("a queue that is deleted under its consumer is declared again", function* () {
    const { broker, exchange } = yield* setUp()
    const consumer = yield* listen(broker)
    yield* plain(rabbit.url, (channel) => channel.deleteQueue(`${exchange}.queue`))
    yield* publishAtLast(broker, message("after"))
    expect(yield* consumer.wait(1)).toEqual(["after"])
  })

  test("a message over the broker's own limit is rejected, and its neighbours go out in order", function* () {
    const { broker } = yield* setUp()
    const consumer = yield* listen(broker)
    const big = message("big", { body: Buffer.alloc(100_001) })
    const [own, other] = yield* Effect.all(
      [outcomes(broker, message("a"), big, message("b"), big, message("c")), outcomes(broker, message("other"))],
      { concurrency: 2 }
    )
    expect([own, other]).toEqual([["ok", "Rejected", "ok", "Rejected", "ok"], ["ok"]])
    yield* consumer.waitFor("other")
    expect([...new Set(yield* consumer.waitFor("c"))].filter((id) => id !== "other")).toEqual(["a", "b", "c"])
  })

  test("malformed envelopes are rejected, and their neighbours go out once", function* () {
    const { broker } = yield* setUp()
    const consumer = yield* listen(broker)
    const flaws: Array<any> = [
      { headers: { huge: "x".repeat(70_000) } },
      { headers: null },
      { type: "t".repeat(256) },
      { id: 7 },
      { body: "text" },
      { route: { exchange: 1 } }
    ]
    const bad = flaws.map((flaw) => message("bad", flaw))
    expect(yield* outcomes(broker, message("a"), ...bad, message("b"))).toEqual([
      "ok",
      ...bad.map(() => "Rejected"),
      "ok"
    ])
    expect(yield* consumer.wait(2)).toEqual(["a", "b"])
  })

  test("a small frameMax in the URL does not stop a message with large headers", function* () {
    const { broker } = yield* setUp({}, "?frameMax=8192")
    const consumer = yield* listen(broker)
    expect(yield* outcomes(broker, message("a", { headers: { large: "x".repeat(30_000) } }))).toEqual(["ok"])
    expect(yield* consumer.wait(1)).toEqual(["a"])
  })

  test("an exchange that is deleted after it was found harms no other message", function* () {
    const { broker } = yield* setUp()
    const route = { exchange: rabbit.namespace(), routingKey: "" }
    yield* listen(broker)
    yield* plain(rabbit.url, (channel) => channel.assertExchange(route.exchange, "fanout"))
    expect(yield* publishOne(broker, message("a", { route }))).toMatchObject({ replyCode: 312 })
    yield* plain(rabbit.url, (channel) => channel.deleteExchange(route.exchange))
    expect(yield* broker.publish([message("b", { route }), message("c")])).toMatchObject([
      { replyCode: 404 },
      undefined
    ])
  })

  test("a nack is unavailable and in doubt", function* () {
    const { broker, exchange } = yield* setUp()
    const limits = { "x-max-length": 1, "x-overflow": "reject-publish" }
    yield* plain(rabbit.url, (channel) => channel.assertQueue(`${exchange}.full`, { arguments: limits }))
    const errors = yield* broker.publish(["a", "b"].map((id) => ({ ...message(id), to: "full" })))
    expect(errors).toMatchObject([undefined, { _tag: "Unavailable", inDoubt: true }])
  })

  test("a message that is redelivered more than 20 times is not dropped", function* () {
    const { broker } = yield* setUp()
    yield* (yield* listen(broker)).close
    yield* broker.publish([message("stubborn")])
    for (let round = 0; round < 25; round++) {
      const consumer = yield* listen(broker)
      expect(yield* consumer.wait(1)).toEqual(["stubborn"])
      expect(consumer.got[0]?.envelope.headers).toEqual({})
      yield* consumer.close
    }
  })

  test("a burst of single publishes on a new connection all go out", function* () {
    const { broker } = yield* setUp()
    yield* listen(broker)
    const burst = Array.from({ length: 2500 }, (_, index) => publishOne(broker, message(String(index))))
    expect((yield* Effect.all(burst, { concurrency: "unbounded" })).filter(Boolean)).toEqual([])
  })

  test("with the broker down, start-up goes on, publishes fail cleanly, and the queue is bound later", function* () {
    const proxy = yield* disposing(() => startProxy(rabbit.port))
    proxy.refuse()
    const reconnect = Schedule.spaced("20 millis").pipe(Schedule.upTo({ times: 2 }))
    const broker = yield* RabbitBroker.make({ url: proxy.via(rabbit.url), exchange: rabbit.namespace(), reconnect })
    const consumer = yield* listen(broker)
    expect(yield* publishOne(broker, message("early"))).toMatchObject({ _tag: "Unavailable", inDoubt: false })
    proxy.heal()
    yield* publishAtLast(broker, message("late"))
    expect(yield* consumer.wait(1)).toEqual(["late"])
    const logs: Array<string> = yield* Logs
    expect(logs.join("\n")).toMatch(/cannot be reached[^]*is up/)
    expect(logs.join("\n")).not.toContain("guest")
  })

  test("a silent broker does not hold up start-up", function* () {
    const proxy = yield* disposing(() => startProxy(rabbit.port))
    proxy.blackHole()
    const broker = yield* RabbitBroker.make({ url: proxy.via(rabbit.url), exchange: rabbit.namespace() })
    const consumer = yield* listen(broker)
    proxy.heal()
    yield* publishAtLast(broker, message("late"))
    expect(yield* consumer.wait(1)).toEqual(["late"])
  })

  test("the heartbeat finds a black hole, and work resumes after it", function* () {
    const { proxy, broker } = yield* setUp({}, full ? "" : "?heartbeat=1")
    const consumer = yield* listen(broker)
    proxy.blackHole()
    const logs: Array<string> = yield* Logs
    yield* until(() => logs.filter((line) => line.includes("Heartbeat timeout")).length >= 2)
    proxy.heal()
    yield* publishAtLast(broker, message("after"))
    yield* consumer.waitFor("after")
  })

  test("closing in a black hole does not hang", function* () {
    const { proxy, broker, close } = yield* setUp({}, "?heartbeat=0")
    const consumer = yield* listen(broker)
    proxy.blackHole()
    const publishing = yield* Effect.forkChild(publishOne(broker, message("unsent")))
    yield* consumer.close
    yield* close
    expect(yield* Fiber.join(publishing)).toMatchObject({ _tag: "Unavailable" })
    proxy.heal()
    yield* until(() => proxy.connections() === 0)
  })

  testAlone("under an alarm publishes fail soon, consuming goes on, and closing does not hang", function* () {
    const { broker } = yield* setUp()
    const other = yield* setUp()
    const consumer = yield* listen(broker, { prefetch: 1 })
    yield* broker.publish([message("a"), message("b")])
    yield* Effect.promise(() => rabbit.ctl("set_vm_memory_high_watermark", "0.0000001"))
    for (const each of [broker, other.broker]) {
      yield* eventually(Effect.map(publishOne(each, message("probe")), (error) => error?.message.includes("alarm")))
    }
    expect(yield* publishOne(broker, message("refused"))).toMatchObject({ _tag: "Unavailable", inDoubt: false })
    yield* consumer.wait(1)
    yield* consumer.got[0]!.ack
    expect(yield* consumer.wait(2)).toEqual(["a", "b"])
    yield* other.close
    yield* Effect.promise(() => rabbit.ctl("set_vm_memory_high_watermark", "0.6"))
    yield* publishAtLast(broker, message("after"))
  })

  testAlone("a consumer whose queue is deleted with no word from the broker finds out by itself", function* () {
    const prototype = yield* plain(rabbit.url, async (channel) => Object.getPrototypeOf(Object.getPrototypeOf(channel)))
    const cancel = vi.spyOn(prototype, "handleCancel").mockReturnValue(undefined)
    yield* Effect.addFinalizer(() => Effect.sync(() => cancel.mockRestore()))
    const deleteUnder = Effect.fnUntraced(function* (then: "missing" | "declared" | "consumed") {
      const { broker, exchange } = yield* setUp()
      const consumer = yield* listen(broker)
      yield* plain(rabbit.url, (channel) => channel.deleteQueue(`${exchange}.queue`))
      yield* until(() => cancel.mock.calls.length === 3)
      if (then !== "missing") {
        const layout = { exchange, declare: true }
        yield* plain(rabbit.url, (channel) => Topology.setUpQueue(channel, layout, queue()))
      }
      // Another instance is back first, so the queue has a consumer. It takes one message, and no more.
      if (then === "consumed") {
        const other = yield* Effect.acquireRelease(
          Effect.promise(() => connect(rabbit.url)),
          (model) => Effect.promise(() => model.close())
        )
        const channel = yield* Effect.promise(() => other.createChannel())
        yield* Effect.promise(() => channel.prefetch(1).then(() => channel.consume(`${exchange}.queue`, () => {})))
        yield* publishAtLast(broker, message("taken"))
      }
      yield* publishAtLast(broker, message("after"))
      expect(yield* consumer.waitFor("after")).toContain("after")
    })
    yield* Effect.forEach(["missing", "declared", "consumed"] as const, deleteUnder, { concurrency: 3 })
  })

  testAlone("what was confirmed survives a SIGKILL of the broker, and consuming resumes", function* () {
    const broker = yield* RabbitBroker.make({ url: rabbit.url, exchange: rabbit.namespace() })
    const consumer = yield* listen(broker)
    // RabbitMQ writes a new queue's records to disk only a moment after it is declared.
    yield* Effect.promise(() => rabbit.ctl("eval", "catch mnesia:sync_log(), [dets:sync(T) || T <- dets:all()]."))
    expect(yield* outcomes(broker, message("a"), message("b"))).toEqual(["ok", "ok"])
    yield* consumer.wait(2)
    yield* Effect.promise(() => rabbit.kill().then(rabbit.start))
    expect(yield* consumer.wait(4)).toEqual(["a", "b", "a", "b"])
    yield* publishAtLast(broker, message("c"))
  })
})
