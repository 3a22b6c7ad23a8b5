/** What a Redis must be set to before it is trusted with messages. INFO is read, as hosted servers often lack CONFIG. */

/** Why the server with this INFO cannot be used, if it cannot. */
export const problemWith = (info: string, acceptDataLoss: boolean): string | undefined => {
  const field = (name: string): string => new RegExp(`^${name}:(\\S+)`, "m").exec(info)?.[1] ?? "unknown"
  if (Number.parseInt(field("redis_version")) < 7) {
    return `Waybill needs Redis 7 or later, or Valkey, and this is Redis ${field("redis_version")}. Upgrade it.`
  }
  if (field("cluster_enabled") === "1") {
    return "Waybill does not work on Redis Cluster. Connect it to a Redis that has cluster-enabled set to no."
  }
  if (field("role") === "slave") return "This Redis is a replica, which takes no writes. Connect to the primary."
  const policy = field("maxmemory_policy")
  const problems = [
    field("aof_enabled") !== "1" && `Redis has appendonly off, so a crash would lose messages. Set "appendonly yes".`,
    policy !== "noeviction" &&
      `Redis has maxmemory-policy ${policy}, so it may evict data when it is full. Set "maxmemory-policy noeviction".`
  ].filter(Boolean)
  if (acceptDataLoss || problems.length === 0) return undefined
  return `${problems.join(" ")} To accept the risk instead, pass acceptDataLoss: true.`
}
