/** Finds the installed programs that tests run. */
import { spawnSync } from "node:child_process"
import { existsSync, readdirSync } from "node:fs"
import { delimiter, join } from "node:path"

const debianPostgres = "/usr/lib/postgresql"

/** `$SERVERS_BIN`, then Debian's folders, then `$PATH`. */
export const searchPath = (): string =>
  [
    process.env["SERVERS_BIN"],
    ...(existsSync(debianPostgres) ? readdirSync(debianPostgres) : [])
      .toSorted((a, b) => Number(b) - Number(a))
      .map((version) => join(debianPostgres, version, "bin")),
    "/usr/lib/rabbitmq/bin",
    // Its RabbitMQ starts on a newer Erlang that is first in the PATH, and then drops connections.
    "/usr/lib/erlang/bin",
    process.env["PATH"],
    "/usr/sbin"
  ]
    .filter(Boolean)
    .join(delimiter)

const locate = (...names: ReadonlyArray<string>): string | undefined =>
  searchPath()
    .split(delimiter)
    .flatMap((folder) => names.map((name) => join(folder, name)))
    .find(existsSync)

/** The path of the first program found under any of these names. It throws if there is none. */
export const findProgram = (...names: ReadonlyArray<string>): string => {
  const path = locate(...names)
  if (path === undefined) throw new Error(`${names.join(" or ")} is not installed. Install it, or set SERVERS_BIN.`)
  return path
}

const needs = {
  postgres: { debian: "postgresql", found: () => locate("initdb") },
  rabbitmq: { debian: "rabbitmq-server", found: () => locate("rabbitmq-server") },
  redis: { debian: "redis-server", found: () => locate("valkey-server", "redis-server") },
  pgbouncer: { debian: "pgbouncer", found: () => locate("pgbouncer") },
  chromium: { debian: "chromium", found: () => locate("chromium") },
  promtool: { debian: "prometheus", found: () => locate("promtool") },
  openssl: { debian: "openssl", found: () => locate("openssl") },
  "python3-pika": {
    debian: "python3-pika",
    found: () => spawnSync("/usr/bin/python3", ["-c", "import pika"]).status === 0
  }
}

/** Something that a test needs installed. `python3-pika` is for `/usr/bin/python3`. */
export type Need = keyof typeof needs

/** A sentence that says which of these are missing and how to install them, or `undefined` if none is. */
export const missing = (wanted: ReadonlyArray<Need>): string | undefined => {
  const absent = wanted.filter((need) => !needs[need].found())
  if (absent.length === 0) return undefined
  const packages = absent.map((need) => needs[need].debian).join(" ")
  return `Not installed: ${absent.join(", ")}. On Debian, run: sudo apt-get install ${packages}`
}
