import { PgClient } from "@effect/sql-pg"
import { startPostgres } from "@waybill/servers"
import { describeWith, eventually, usePostgres } from "@waybill/servers/vitest"
import { Effect, Fiber, Layer, Redacted } from "effect"
import { Workflow } from "effect/workflow"
import { readFileSync } from "node:fs"
import { expect } from "vitest"
import { Inbox, MemoryBroker } from "waybill"
import { Outbox, SqlInbox } from "waybill/outbox"
import { SqlWorkflowEngine } from "waybill/workflow"
import { Job, record } from "./job.ts"
import {
  clientOf,
  database,
  DatabaseUrl,
  disposing,
  effects,
  envelopeOf,
  Jobs,
  OrderedJobs,
  query,
  sendAll,
  start,
  tables,
  testsOn
} from "./support.ts"

const Report = Workflow.make("Report", { payload: {}, idempotencyKey: () => "today" })

const writes = {
  "a delivery": Inbox.Inbox.use((inbox) => inbox.store("jobs", [{ envelope: envelopeOf({ n: 1 }), ordered: false }])),
  "a message": Outbox.send(Job, { n: 1 }, { id: "job-1" }),
  "a run": Report.execute({}, { discard: true })
}

describeWith(["postgres"], "a synchronous standby that is cut off", () => {
  const own = Effect.map(
    disposing(() => startPostgres()),
    database
  )
  const test = testsOn(() =>
    Layer.provideMerge(Layer.merge(Outbox.layerWriter(), SqlWorkflowEngine.layer()), Layer.unwrap(own))
  )
  const expectStandby = (name: string) =>
    query(`alter system set synchronous_standby_names = '${name}'`).pipe(
      Effect.andThen(query("select pg_reload_conf()")),
      Effect.andThen(found(`select where current_setting('synchronous_standby_names') = '${name}'`))
    )
  const found = (text: string) =>
    eventually(
      Effect.map(query(text), (rows) => rows.length > 0),
      { timeout: 8000 }
    )
  const waiting = "from pg_stat_activity where wait_event = 'SyncRep'"

  for (const [what, write] of Object.entries(writes)) {
    test(`${what} whose commit was given up does not count as stored until the standby has it`, function* () {
      yield* query("insert into waybill.workflows values ('Report')")
      yield* expectStandby("absent")
      // The checkpointer tells the other processes, a moment later.
      yield* eventually(
        Effect.gen(function* () {
          const probe = yield* Effect.forkChild(query("insert into effects (n) values (0)"))
          const isHeld = yield* Effect.timeoutOption(Fiber.await(probe), 200)
          yield* Fiber.interrupt(probe)
          return isHeld._tag === "None"
        })
      )
      const first = yield* Effect.forkChild(write as Effect.Effect<unknown, unknown, any>)
      yield* found(`select ${waiting}`)
      yield* query(`select pg_cancel_backend(pid) ${waiting}`)
      yield* Fiber.await(first)

      const retry = yield* Effect.forkChild(write as Effect.Effect<unknown, unknown, any>)
      yield* found(`select ${waiting}`)
      expect(retry.pollUnsafe()).toBeUndefined()
      yield* expectStandby("")
      yield* Fiber.join(retry)
    })
  }
})

describeWith(["postgres"], "a database whose default is repeatable read", () => {
  const postgres = usePostgres()
  const test = testsOn(() => Layer.merge(database(postgres), MemoryBroker.layer))

  test("subscribers and workflows refuse to start, and name a fix that works", function* () {
    const url = yield* DatabaseUrl
    yield* query(
      `alter database ${new URL(url).pathname.slice(1)} set default_transaction_isolation = 'repeatable read'`
    )
    const Subscribing = Layer.provide(Jobs.toLayer({ job: record }), tables)
    for (const layer of [Subscribing, SqlWorkflowEngine.layer()]) {
      const error = yield* Effect.flip(start(Layer.provide(layer, clientOf(url))))
      expect(error.message).toMatch(/default is "repeatable read".*startupParameters/)
    }
    const startupParameters = { default_transaction_isolation: "read committed" }
    yield* start(Layer.provide(Subscribing, PgClient.layer({ url: Redacted.make(url), startupParameters })))
    yield* sendAll([1])
    expect(yield* effects(1)).toEqual([1])
  })
})

describeWith(["postgres"], "a role that does not own the tables", () => {
  const postgres = usePostgres()
  const test = testsOn(() =>
    Layer.merge(Layer.provideMerge(Outbox.layerWriter(), database(postgres)), MemoryBroker.layer)
  )

  test("sends and handles with only the rights that the manual lists", function* () {
    const page = readFileSync(new URL("../../docs/tables.md", import.meta.url), "utf8")
    const grants = page.match(/^grant [^;]+ to app;/gm)!
    for (const text of ["create role app login", "grant all on effects, effects_seq_seq to app", ...grants])
      yield* query(text)
    const verify = { migrations: "verify" } as const
    const { context } = yield* start(
      OrderedJobs.toLayer({ job: record }).pipe(
        Layer.provideMerge([Outbox.layer(verify), SqlInbox.layer(verify)]),
        Layer.provideMerge(clientOf((yield* DatabaseUrl).replace("postgres@", "app@")))
      )
    )
    for (const n of [1, 1, 2]) yield* Effect.provide(Outbox.send(Job, { n, key: "a" }, { id: `job-${n}` }), context)
    expect(yield* effects(2)).toEqual([1, 2])
  })
})
