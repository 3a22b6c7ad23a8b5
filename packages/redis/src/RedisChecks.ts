/** Checks the settings of Redis that the promises rest on. */
import { Effect, Predicate } from "effect"
import { Redis } from "effect/persistence"
import { Survey } from "waybill/outbox"

const { finding } = Survey

const judge = (info: string, appendfsync: string): ReadonlyArray<Survey.Finding> => {
  const fields = new Map(info.split("\r\n").map((line) => line.split(":", 2) as [string, string]))
  const field = (name: string): string => fields.get(name) ?? "unknown"
  const must = (name: string, value: string, advice: string): Survey.Finding =>
    finding(name, field(name), field(name) === value, "fail", advice)
  const limit = Number(field("maxmemory"))
  const used = Number(field("used_memory")) / limit
  const version = field("redis_version")
  return [
    finding("version", version, Number.parseInt(version) >= 7, "fail", "Waybill needs Redis 7 or later, or Valkey."),
    must("cluster_enabled", "0", "Waybill does not work on Redis Cluster."),
    must("role", "master", "This is a replica. Connect to the primary."),
    must("aof_enabled", "1", 'A crash loses messages. Set "appendonly yes".'),
    must("aof_last_write_status", "ok", "Redis cannot write its log. Check its disk."),
    finding(
      "rdb_last_bgsave_status",
      field("rdb_last_bgsave_status"),
      field("rdb_last_bgsave_status") !== "err",
      "warn",
      "After a failed snapshot Redis refuses writes, unless stop-writes-on-bgsave-error is off. Check its disk."
    ),
    must("maxmemory_policy", "noeviction", 'Redis may evict messages. Set "maxmemory-policy noeviction".'),
    finding(
      "appendfsync",
      appendfsync,
      appendfsync === "always",
      "warn",
      'A power cut can undo the latest writes, unless it is set to "always".'
    ),
    finding(
      "memory",
      limit > 0 ? `${Math.round(used * 100)}% of maxmemory` : "no limit",
      !(limit > 0 && used > 0.8),
      "warn",
      "A full Redis takes no new messages. Raise maxmemory, or shorten the retention."
    )
  ]
}

/** What the server is set to. It changes nothing. Hosted servers often refuse CONFIG, and `appendfsync` is then unknown. */
export const findings: Effect.Effect<ReadonlyArray<Survey.Finding>, Redis.RedisError, Redis.Redis> = Redis.Redis.use(
  Effect.fnUntraced(function* (redis) {
    const info = String(yield* redis.send("INFO"))
    const config = yield* Effect.orElseSucceed(redis.send("CONFIG", "GET", "appendfsync"), () => undefined)
    // The answer is a list in RESP2 and a map in RESP3, and the value is last in both.
    return judge(info, Predicate.isObjectOrArray(config) ? String(Object.values(config).at(-1)) : "unknown")
  })
)
