/** Writes new rows into the outbox table: all of them or none. */
import { Effect } from "effect"
import { Store, type Watcher } from "waybill"
import { type Database, inAnyTransaction } from "../Database.ts"
import { IdConflict, InTransaction, type NewRow, NoTransaction, type Service } from "../OutboxStore.ts"
import { insertOf, toValues, valueTypes } from "./outboxRows.ts"

const parameters = (suffix: string): string =>
  valueTypes.map((type, index) => `$${index + 1}::${type}${suffix}`).join(", ")

/** Makes the store's `append`. */
export const makeAppend = (db: Database, watcher: Watcher.Watcher): Service["append"] => {
  const { sql, schema: s } = db
  const insertNew = (source: string): string => `${insertOf(s, source)} on conflict (id) do nothing returning id::text`
  const insertOne = insertNew(`(select ${parameters("")})`)
  const insertMany = insertNew(`unnest(${parameters("[]")})`)

  const columnsOf = (rows: ReadonlyArray<NewRow>): Array<Array<unknown>> => {
    const values = rows.map(toValues)
    return valueTypes.map((_, column) => values.map((row) => row[column]))
  }
  const insert = (rows: ReadonlyArray<NewRow>): Store.Op<ReadonlyArray<{ readonly id: string }>> =>
    rows.length > 1 ? db.query(insertMany, columnsOf(rows)) : db.query(insertOne, toValues(rows[0]!))

  const findConflict = (rows: ReadonlyArray<NewRow>): Store.Op<ReadonlyArray<{ readonly id: string | null }>> =>
    db.queryAfresh(
      `select (
         select id from unnest($1::text[], $2::text[], $3::bytea[]) m (id, type, body)
         where (select o.type <> m.type or o.body <> m.body from ${s}.outbox o where o.id = m.id) limit 1
       ) from ${s}.await_standby()`,
      [rows.map(({ draft }) => draft.id), rows.map(({ draft }) => draft.type), rows.map(({ draft }) => draft.body)]
    )

  const write = Effect.fnUntraced(function* (
    rows: ReadonlyArray<NewRow>
  ): Effect.fn.Return<void, Store.StoreError | IdConflict> {
    const inserted: Array<string> = []
    for (const batch of Store.batches(rows, ({ draft }) => draft)) {
      const added = yield* insert(batch)
      for (const { id } of added) inserted.push(id)
      const [conflict] = added.length < batch.length ? yield* findConflict(batch) : []
      if (conflict?.id) {
        // The caller may catch this error and commit, so the rest of the call is taken back by hand.
        if (inserted.length > 0) yield* db.queryAfresh(`delete from ${s}.outbox where id = any($1::text[])`, [inserted])
        return yield* new IdConflict({ id: conflict.id })
      }
    }
    const states = new Set(rows.map((row) => row.state))
    yield* sql.afterCommit(
      Effect.sync(() => {
        if (states.has("pending")) watcher.wake("pending")
        // The poll that this brings forward learns when the row is due.
        if (states.has("scheduled")) watcher.wake("scheduled", 1)
      })
    )
  })

  const writeAlone = (rows: ReadonlyArray<NewRow>): Store.Op<void, IdConflict> =>
    rows.length <= 1
      ? write(rows)
      : Effect.catchTag(
          db.transaction({ timeoutMillis: 60_000 }, () => write(rows)),
          "TimeoutError",
          (cause) => new Store.StoreError({ message: cause.message, cause })
        )

  return (rows, transaction) =>
    Effect.flatMap(db.inTransaction, (open): ReturnType<Service["append"]> => {
      const type = rows[0]?.draft.type ?? ""
      if (!open && transaction === "required") {
        return new NoTransaction({
          message:
            `Outbox.enqueue("${type}") ran outside a transaction of the outbox's SqlClient. ` +
            "Wrap it in that client's sql.withTransaction, or use Outbox.send."
        })
      }
      if (open && transaction === "forbidden") {
        return new InTransaction({
          message: `Outbox.prepare("${type}") ran inside a transaction, but it must commit by itself. Move it outside, or use Outbox.enqueue.`
        })
      }
      if (open) return write(rows)
      // A prepared row is meant to outlive the other database's transaction. A sent one would outlive its rollback.
      return Effect.flatMap(inAnyTransaction, (foreign) =>
        foreign && transaction === "optional"
          ? new Store.StoreError({
              message:
                `Outbox.send("${type}") ran inside another SqlClient's transaction, which it cannot join. ` +
                "Give the outbox that client, or use Outbox.prepare and Outbox.confirm."
            })
          : writeAlone(rows)
      )
    })
}
