import { assert, it } from "@effect/vitest"
import { freePort, startProxy, startRedis } from "@waybill/servers"
import { describeWith, eventually, full, useRedis } from "@waybill/servers/vitest"
import { Array as Arr, Context, Effect, Layer, Logger, Result } from "effect"
import { TestClock } from "effect/testing"
import { type Envelope, Inbox, Message, Pump } from "waybill"
import { OutboxStore } from "waybill/outbox"
import { RedisInbox, RedisOutboxStore } from "waybill/redis"
import { command, configure, on, OrderPlaced } from "./kit.ts"

const inboxOf = (options: RedisInbox.Options) =>
  Effect.map(Layer.build(RedisInbox.layer(options)), Context.get(Inbox.Inbox))
const storeOf = (options: RedisOutboxStore.Options) =>
  Effect.map(Layer.build(RedisOutboxStore.layer(options)), Context.get(OutboxStore.OutboxStore))
const refusals = (options: RedisInbox.Options = {}) =>
  Effect.map(
    Effect.all([Effect.flip(inboxOf(options)), Effect.flip(storeOf(options))]),
    Arr.map((error) => error.message)
  )

const draft = (id: string, rest: Partial<Envelope.Draft> = {}): Envelope.Draft => ({
  ...Result.getOrThrow(Message.toDraft(OrderPlaced, { orderId: id }, { id })),
  ...rest
})
const arrival = (id: string) => ({
  envelope: { ...draft(id), source: "shop", enqueuedAt: 1, releasedAt: 1 },
  ordered: false
})
const pending = (id: string, rest?: Partial<Envelope.Draft>) => ({ draft: draft(id, rest), state: "pending" as const })
const claim = (limit = 1000) => ({ limit, newLimit: limit, reader: "v1", lease: Pump.lease(3_600_000) })
const dead: Inbox.Change = { _tag: "Dead", attempts: 1, failures: [] }
const thousand = (round: number) => Arr.makeBy(1000, (index) => `${round}-${index}`)

const take = Effect.fnUntraced(function* (inbox: Inbox.Service, ids: ReadonlyArray<string>, change: Inbox.Change) {
  yield* inbox.store("email", ids.map(arrival))
  const entries = yield* inbox.claim("email", claim())
  yield* inbox.settle(
    "email",
    entries.map((entry) => [entry, change])
  )
})

const statistic = (name: string) =>
  Effect.map(command("INFO"), (info) => Number(new RegExp(`^${name}:(\\d+)`, "m").exec(info)![1]))

/** The result of an effect, and how many commands Redis ran for it, those inside scripts included. */
const counted = Effect.fnUntraced(function* <A, E>(effect: Effect.Effect<A, E>) {
  const before = yield* statistic("total_commands_processed")
  const result = yield* effect
  return [result, (yield* statistic("total_commands_processed")) - before] as const
})

describeWith(["redis"], "the Redis stores and their server", () => {
  const redis = useRedis()

  it.live("start-up names each setting that could lose messages, unless the risk is accepted", () =>
    Effect.gen(function* () {
      yield* configure({ "maxmemory-policy": ["allkeys-lru", "noeviction"] })
      for (const message of yield* refusals()) {
        assert.match(message, /allkeys-lru.*"maxmemory-policy noeviction".*acceptDataLoss/)
        assert.notInclude(message, "appendonly")
      }
      yield* inboxOf({ acceptDataLoss: true })
    }).pipe(on(redis))
  )

  it.live("after a failover a store leaves the old primary, and a new one refuses to start on it", () =>
    Effect.gen(function* () {
      const [old, next] = yield* Effect.forEach([0, 1], () =>
        Effect.acquireRelease(
          Effect.promise(() => startRedis()),
          (server) => Effect.promise(server.dispose)
        )
      )
      yield* Effect.gen(function* () {
        const inbox = yield* inboxOf({})
        const before = yield* command("CLIENT", "ID")
        yield* command("REPLICAOF", "127.0.0.1", String(next!.port))
        for (const message of yield* refusals({ acceptDataLoss: true })) assert.include(message, "is a replica")
        assert.include((yield* Effect.flip(inbox.store("email", [arrival("a")]))).message, "READONLY")
        assert.notEqual(yield* eventually(command("CLIENT", "ID")), before)
        yield* command("REPLICAOF", "NO", "ONE")
        assert.deepEqual(yield* inbox.store("email", [arrival("a")]), ["new"])
      }).pipe(on(old!))
    })
  )

  for (const [settings, options, expected] of [
    [{ appendonly: "no" }, {}, /Set "appendonly yes"/],
    [{ "cluster-enabled": "yes" }, { acceptDataLoss: true }, /does not work on Redis Cluster/]
  ] as const) {
    it.live(`start-up refuses a Redis with ${Object.entries(settings)[0]!.join(" ")}`, () =>
      Effect.gen(function* () {
        const other = yield* Effect.acquireRelease(
          Effect.promise(async () => startRedis({ settings: { ...settings, "cluster-port": await freePort() } })),
          (server) => Effect.promise(server.dispose)
        )
        for (const message of yield* on(other)(refusals(options))) assert.match(message, expected)
      })
    )
  }

  it.live("a bad option, cursor or batch is refused with its fix", () =>
    Effect.gen(function* () {
      for (const message of yield* refusals({ prefix: "" })) assert.include(message, "prefix")
      for (const message of yield* refusals({ timeout: "soon" as never })) assert.include(message, '"timeout"')
      assert.include((yield* Effect.flip(inboxOf({ retention: 0 }))).message, '"retention"')
      const [inbox, store] = [yield* inboxOf({ prefix: "bad" }), yield* storeOf({ prefix: "bad" })]
      assert.include((yield* Effect.flip(inbox.find({}, { limit: 1, cursor: "x" }))).message, "cursor")
      assert.include(
        (yield* Effect.flip(inbox.store("email", [{ ...arrival("a"), ordered: true }]))).message,
        "SqlInbox"
      )
      const tooMany = [...thousand(0), "one more"].map((id) => pending(id))
      assert.include((yield* Effect.flip(store.append(tooMany, "optional"))).message, "1000")
    }).pipe(on(redis))
  )

  it.live("a call to a silent Redis ends on real time, and the next one works", () =>
    Effect.gen(function* () {
      const proxy = yield* Effect.acquireRelease(
        Effect.promise(() => startProxy(redis.port)),
        (started) => Effect.promise(started.dispose)
      )
      yield* Effect.gen(function* () {
        const inbox = yield* eventually(inboxOf({ prefix: "silent", timeout: "200 millis" }))
        proxy.blackHole()
        assert.include((yield* Effect.flip(inbox.now)).message, "did not answer within 200 ms")
        proxy.heal()
        assert.closeTo(yield* eventually(inbox.now), Date.now(), 60_000)
      }).pipe(on({ url: proxy.via(redis.url) }), Effect.provide(TestClock.layer()))
    })
  )

  it.live("a full Redis takes no new message, writes half of none, and lets the backlog drain", () =>
    Effect.gen(function* () {
      const [inbox, store] = [yield* inboxOf({ prefix: "full" }), yield* storeOf({ prefix: "full" })]
      yield* inbox.store("email", [arrival("a")])
      yield* store.append([pending("a")], "optional")
      yield* configure({ maxmemory: ["1", "0"] })
      assert.include((yield* Effect.flip(inbox.store("email", [arrival("b")]))).message, "OOM")
      assert.include((yield* Effect.flip(store.append([pending("b")], "optional"))).message, "OOM")
      const entries = yield* inbox.claim("email", claim())
      assert.deepEqual(yield* inbox.settle("email", [[entries[0]!, { _tag: "Done" }]]), [true])
      const rows = yield* store.claim(claim())
      assert.deepEqual(yield* store.settle([{ id: "a", from: "pending", to: "sent" }]), [true])
      assert.deepEqual([entries.length, rows.length], [1, 1])
    }).pipe(on(redis))
  )

  it.live("no key expires, and pruning leaves nothing of a message behind", () =>
    Effect.gen(function* () {
      const [inbox, store] = [yield* inboxOf({ prefix: "tidy" }), yield* storeOf({ prefix: "tidy" })]
      const keys = Effect.map(command<Array<string>>("KEYS", "tidy:*"), (names) => names.sort())
      yield* take(inbox, ["a"], dead)
      yield* take(inbox, ["b"], { _tag: "Due", millis: 0, attempts: 1, failures: [], unreadBy: "v0" })
      yield* store.append([pending("a", { key: "k", receipts: ["email"] })], "optional")
      yield* store.settle([{ id: "a", from: "pending", to: "sent" }])
      for (const name of yield* keys) assert.equal(yield* command<number>("TTL", name), -1, name)

      yield* inbox.resolve("discard", {}, { limit: 10 })
      yield* take(inbox, [], { _tag: "Done" })
      yield* store.sign([{ id: "a", subscriber: "email", outcome: "done", sentAt: 1 }])
      yield* Effect.sleep(5)
      assert.deepEqual([yield* inbox.prune("email", 0, 10), yield* store.prune(0, 10)], [2, 1])
      assert.deepEqual(yield* keys, [
        "tidy:inbox:meta",
        "tidy:inbox:watermarks:email",
        "tidy:outbox:meta",
        "tidy:outbox:subscriber:email",
        "tidy:outbox:subscribers"
      ])
    }).pipe(on(redis))
  )

  it.live("a message that Redis has evicted blocks no other", () =>
    Effect.gen(function* () {
      const inbox = yield* inboxOf({ prefix: "evicted" })
      yield* inbox.store("email", ["a", "b", "c"].map(arrival))
      yield* command("DEL", "evicted:inbox:row:0000000000000001", "evicted:inbox:message:0000000000000002")
      const entries = yield* inbox.claim("email", claim())
      assert.deepEqual(
        entries.map((entry) => entry.envelope.id),
        ["c"]
      )
    }).pipe(on(redis))
  )

  it.live(
    "a blocked backlog adds nothing to the work of a claim",
    () =>
      Effect.gen(function* () {
        const [inbox, store] = [yield* inboxOf({ prefix: "blocked" }), yield* storeOf({ prefix: "blocked" })]
        const cost = Effect.fnUntraced(function* (id: string) {
          yield* store.append([pending(id, { key: id })], "optional")
          yield* inbox.store("email", [arrival(id)])
          const [claims, commands] = yield* counted(Effect.all([store.claim(claim()), inbox.claim("email", claim())]))
          assert.deepEqual(
            claims.flat().map(({ envelope }) => envelope.id),
            [id, id]
          )
          return commands
        })
        const block = Effect.fnUntraced(function* (ids: ReadonlyArray<string>) {
          yield* store.append(
            ids.map((id) => pending(id, { key: "blocked" })),
            "optional"
          )
          yield* store.claim(claim())
          yield* take(inbox, ids, { _tag: "Due", millis: 3_600_000, attempts: 1, failures: [] })
        })
        yield* block(["head"])
        const before = yield* cost("before")
        for (let round = 0; round < (full ? 200 : 1); round++) yield* block(thousand(round))
        assert.isAtMost(yield* cost("after"), before)
        yield* command("FLUSHALL")
      }).pipe(on(redis)),
    600_000
  )

  it.live(
    "any number of dead letters are searched and replayed a bounded page at a time",
    () =>
      Effect.gen(function* () {
        const rounds = full ? 1000 : 3
        const inbox = yield* inboxOf({ prefix: "many" })
        for (let round = 0; round < rounds; round++) yield* take(inbox, thousand(round), dead)
        const [page, commands] = yield* counted(inbox.find({ state: "dead", type: "other" }, { limit: 10 }))
        assert.deepEqual([page.rows, typeof page.next], [[], "string"])
        assert.isBelow(commands, 1100)
        let cursor: string | undefined
        do {
          const replayed = yield* inbox.resolve("replay", {}, { limit: 1_000_000, cursor })
          assert.equal(replayed.count, 1000)
          cursor = replayed.next
        } while (cursor !== undefined)
        assert.equal(yield* inbox.ready("email", Infinity), rounds * 1000)
        yield* command("FLUSHALL", "ASYNC")
      }).pipe(on(redis)),
    1_800_000
  )

  it.live("the outbox keeps its source through a crash, and tells of the loss of its data", () =>
    Effect.gen(function* () {
      const logs: Array<string> = []
      const start = storeOf({ prefix: "lost" }).pipe(
        Effect.provide(Logger.layer([Logger.make(({ message }) => logs.push(String(message)))]))
      )
      const store = yield* start
      yield* store.append([pending("a")], "optional")
      yield* Effect.promise(() => redis.kill().then(redis.start))
      assert.equal((yield* eventually(store.find({}, { limit: 10 }))).rows.length, 1)
      assert.deepEqual([(yield* start).source, logs.length], [store.source, 1])

      yield* Effect.promise(() => redis.wipe().then(redis.start))
      yield* eventually(command("PING"))
      const append = Effect.flip(store.append([pending("b")], "optional"))
      assert.include((yield* append).message, "has lost its data")
      const fresh = yield* start
      assert.notEqual(fresh.source, store.source)
      assert.include(logs[1], "has lost its data")
      assert.include((yield* append).message, "has lost its data")
      assert.deepEqual((yield* fresh.find({}, { limit: 10 })).rows, [])
    }).pipe(on(redis))
  )
})
