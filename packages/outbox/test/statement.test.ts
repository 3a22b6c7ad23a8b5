import { describeWith, usePostgres } from "@waybill/servers/vitest"
import { sql as drizzleSql } from "drizzle-orm"
import { drizzle } from "drizzle-orm/node-postgres"
import { Effect } from "effect"
import { CompiledQuery, Kysely, PostgresDialect, sql as kyselySql } from "kysely"
import { readFileSync } from "node:fs"
import pg from "pg"
import { expect } from "vitest"
import { Outbox } from "waybill/outbox"
import * as Kit from "./logKit.ts"

const { count, Keyed, listen, query } = Kit

/** Runs the statement, and then `end`, in one transaction. */
type Library = (pool: pg.Pool, statement: Outbox.Statement, end: () => void) => Promise<unknown>

const kysely = (pool: pg.Pool) => new Kysely({ dialect: new PostgresDialect({ pool }) }).transaction()
const libraries: Record<string, Library> = {
  pg: async (pool, { text, values }, end) => {
    const client = await pool.connect()
    try {
      await client.query("begin")
      await client.query(text, values).then(end)
      await client.query("commit")
    } catch (error) {
      await client.query("rollback")
      throw error
    } finally {
      client.release()
    }
  },
  Kysely: (pool, { text, values }, end) =>
    kysely(pool).execute((tx) => tx.executeQuery(CompiledQuery.raw(text, values)).then(end)),
  "Kysely's template": (pool, { strings, values }, end) =>
    kysely(pool).execute((tx) =>
      kyselySql(strings, ...values)
        .execute(tx)
        .then(end)
    ),
  Drizzle: (pool, { strings, values }, end) =>
    drizzle(pool).transaction((tx) => tx.execute(drizzleSql(strings, ...values)).then(end))
}

describeWith(["postgres"], "other SQL libraries", () => {
  const test = Kit.testsOn(usePostgres(Kit.fast))

  for (const [name, library] of Object.entries(libraries)) {
    test(`a statement run by ${name} is published if, and only if, its transaction commits`, function* (url) {
      const queue = yield* listen()
      const pool = yield* Effect.acquireRelease(
        Effect.sync(() => new pg.Pool({ connectionString: url })),
        (open) => Effect.promise(() => open.end())
      )
      const payload = { n: 1, key: "'; $1 ? \\ \0 😀 \ud800" }
      const run = (id: string, options: Outbox.SendOptions = {}, n = 1, end = () => {}) =>
        library(pool, Outbox.statement(Keyed, { ...payload, n }, { id, ...options }), end)
      yield* Effect.promise(async () => {
        await expect(run("rolled back", {}, 1, () => expect.fail("no"))).rejects.toThrow("no")
        await run("first", { headers: { a: "?" } })
        await run("first")
        expect(await run("first", {}, 2).catch((error) => (error.cause ?? error).code)).toBe("23505")
        await run("delayed", { delay: 20 })
      })
      expect(yield* queue.wait(2)).toEqual(["first", "delayed"])
      expect([JSON.parse(Buffer.from(queue.got[0]!.body).toString()), queue.got[0]!.headers]).toEqual([
        payload,
        { a: "?" }
      ])
      expect(yield* count("waybill.outbox")).toBe(2)
    })
  }

  test("a statement for a bad payload throws InvalidMessage", function* () {
    const error = yield* Effect.flip(
      Effect.try({ try: () => Outbox.statement(Keyed, { n: 0.5 }), catch: (thrown) => thrown })
    )
    expect(error).toMatchObject({ _tag: "InvalidMessage" })
  })

  test("the inserts in the manual enqueue, schedule and ask for receipts, with only the rights that it lists", function* () {
    const page = (name: string) => readFileSync(new URL(`../../../docs/${name}.md`, import.meta.url), "utf8")
    yield* query("create role writer")
    for (const grant of page("tables").match(/^grant [^;]+ to writer;/gm)!) yield* query(grant)
    const inserts = page("outbox").match(/^insert into waybill\.outbox[^;]+;/gm)!
    const queue = yield* listen("shipping", ["order.placed"])
    yield* Kit.inTransaction(Effect.forEach(["set local role writer", ...inserts], (text) => query(text)))
    yield* queue.wait(2)
    expect(queue.got.find(({ key }) => key)).toMatchObject({
      receipts: ["shipping"],
      headers: { tenant: "acme" },
      position: 1
    })
    expect(yield* count("waybill.outbox where state = 'scheduled'")).toBe(1)
    yield* Kit.moveClock("2 hours")
    yield* Kit.untilCount("waybill.outbox where state = 'sent'", inserts.length)
  })

  test("a plain insert whose receipts nobody could sign is refused", function* () {
    for (const names of ["{}", "{a,NULL}", '{""}', '{"a b"}', "{{a},{b}}", `{${"a".repeat(300)}}`]) {
      const error = yield* Effect.flip(
        query(`insert into waybill.outbox (type, body, receipts) values ('plain', '', '${names}')`)
      )
      expect(String(error.reason.cause)).toContain("one_or_more_subscriber_names")
    }
  })
})
