/** One connection to one broker, and its channels. Every wait on it has a deadline. */
import * as amqp from "amqplib"
import { Effect, Latch, Redacted, type Scope } from "effect"
import type { Socket } from "node:net"
import type { ConnectionOptions } from "node:tls"
import { Broker, RealTime } from "waybill"
import type { Address } from "./address.ts"

/** Why the broker cannot be used. */
export type Problem = Broker.Unavailable | Broker.Misconfigured

/** An error from amqplib. `code` is AMQP's reply code when the broker closed a channel, or else Node's. */
export interface Failure {
  readonly message: string
  readonly code?: number | string
}

/** An open connection. */
export interface Connection {
  readonly label: string
  readonly model: amqp.ChannelModel
  /** The reason for the alarm with which the broker blocks it, while it does. */
  readonly alarm: () => string | undefined
  /** Waits for its end, and gives the reason. */
  readonly ended: Effect.Effect<string>
  /** Destroys the socket, which ends every wait on it. */
  readonly drop: (reason: string) => void
}

const connectMillis = 5000
const callMillis = 20_000
const closeMillis = 2000

/** The broker was not given the message. */
export const unavailable = (message: string): Broker.Unavailable => new Broker.Unavailable({ message, inDoubt: false })

const tlsCodes = /CERT|^UNABLE_TO_|^INVALID_(CA|PURPOSE)$|^ERR_(SSL|OSSL|TLS)_|^EPROTO$/

const explain = ({ label }: Address, { message, code = "" }: Failure): Problem => {
  const refused = (what: string): Problem => new Broker.Misconfigured({ message: `RabbitMQ at ${label} ${what}` })
  if (message.includes("ACCESS-REFUSED")) return refused("refused the user name or password. Check them in the URL.")
  // amqplib keeps the broker's reason to itself here.
  if (message.startsWith("Expected ConnectionOpenOk")) {
    return refused(
      "refused the virtual host. Check that it exists and is running, and the user's permissions and connection limit."
    )
  }
  if (tlsCodes.test(String(code))) {
    return refused(
      `failed the TLS handshake (${code}). Check the port, and the \`ca\`, \`cert\` and \`key\` in \`tls\`.`
    )
  }
  return unavailable(`RabbitMQ at ${label} cannot be reached: ${message || code}.`)
}

/** amqplib writes each frame by itself. This sends all that it writes in one tick with one system call. */
const coalesceWrites = (socket: Socket): void => {
  const write = socket.write.bind(socket)
  const uncork = socket.uncork.bind(socket)
  socket.write = (chunk: Uint8Array): boolean => {
    if (socket.writableCorked === 0) {
      socket.cork()
      process.nextTick(uncork)
    }
    return write(chunk)
  }
}

const watch = (label: string, model: amqp.ChannelModel, abort: AbortController): Connection => {
  const closed = Latch.makeUnsafe()
  let alarm: string | undefined
  let reason: string | undefined
  model.on("blocked", (why) => (alarm = why))
  model.on("unblocked", () => (alarm = undefined))
  model.on("error", (error) => (reason ??= error.message))
  model.on("close", (error) => {
    reason ??= error?.message
    closed.openUnsafe()
  })
  coalesceWrites((model.connection as unknown as { readonly stream: Socket }).stream)
  return {
    label,
    model,
    alarm: () => alarm,
    ended: Effect.map(closed.await, () => reason ?? "it was closed"),
    drop: (why) => {
      reason ??= why
      abort.abort()
    }
  }
}

const close = (target: { close(): Promise<void> }, onSilence: () => void): Effect.Effect<void> =>
  RealTime.within(Effect.ignore(Effect.tryPromise(() => target.close())), closeMillis, () => Effect.sync(onSilence))

/** Connects until the scope closes. */
export const open: (
  address: Address,
  name: string,
  tls: ConnectionOptions | undefined
) => Effect.Effect<Connection, Problem, Scope.Scope> = Effect.fnUntraced(function* (address, name, tls) {
  const abort = new AbortController()
  const destroy = (): void => abort.abort()
  yield* Effect.addFinalizer(() => Effect.sync(destroy))
  const options = { ...tls, noDelay: true, signal: abort.signal, clientProperties: { connection_name: name } }
  const connection = yield* RealTime.within(
    Effect.tryPromise({
      try: async () => watch(address.label, await amqp.connect(Redacted.value(address.url), options), abort),
      catch: (error) => explain(address, error as Failure)
    }),
    connectMillis,
    () => Effect.fail(explain(address, { message: `no answer in ${connectMillis} ms` }))
  )
  yield* Effect.addFinalizer(() => close(connection.model, destroy))
  return connection
})

/** Makes a request. A connection that leaves it unanswered is dropped. */
export const call = <A>(
  connection: Connection,
  request: (signal: AbortSignal) => Promise<A>
): Effect.Effect<A, Failure> =>
  RealTime.within(Effect.tryPromise({ try: request, catch: (error) => error as Failure }), callMillis, () => {
    const message = `no answer in ${callMillis} ms`
    connection.drop(message)
    return Effect.fail({ message })
  })

/** Opens a channel with `create`. The caller closes it, or leaves it to end with the connection. */
export const openChannel = <C extends amqp.Channel>(
  connection: Connection,
  create: (model: amqp.ChannelModel) => Promise<C>
): Effect.Effect<C, Broker.Unavailable> =>
  call(connection, async (signal) => {
    const channel = await create(connection.model)
    // An error without a listener would end the process. It reaches the request that caused it as well.
    channel.on("error", () => {})
    if (signal.aborted) await channel.close()
    return channel
  }).pipe(
    Effect.mapError(({ message }) => unavailable(`RabbitMQ at ${connection.label} opened no channel: ${message}.`))
  )

/** A channel that closes with the scope, after all that was written to it. */
export const scopedChannel = <C extends amqp.Channel>(
  connection: Connection,
  create: (model: amqp.ChannelModel) => Promise<C>
): Effect.Effect<C, Broker.Unavailable, Scope.Scope> =>
  Effect.acquireRelease(
    openChannel(connection, create),
    (channel) => close(channel, () => connection.drop("a channel did not close")),
    { interruptible: true }
  )
