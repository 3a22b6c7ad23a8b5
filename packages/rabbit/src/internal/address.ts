/** Reads broker URLs as people type them. No error repeats a URL, since it holds a password. */
import { Effect, Redacted } from "effect"
import { Broker } from "waybill"

/** One broker. */
export interface Address {
  readonly url: Redacted.Redacted
  /** Its host, port and virtual host, for logs and errors. */
  readonly label: string
}

type Text = string | Redacted.Redacted

/** Both sides give up on a silent peer after two or three of these, so work resumes within 15 seconds. */
const heartbeatSeconds = 4

// A password may hold a comma, so only a separator before a scheme splits the list.
const separator = /[\s,;"'](?=[a-z]+:\/\/)/i
const padding = /^[\s,;"']+|[\s,;"']+$/g

const parse = (text: string): Address | undefined => {
  if (!URL.canParse(text)) return undefined
  const url = new URL(text)
  // A bare "/", "?" or "#" in a password moves part of it into the host, and the "@" to what follows.
  const cutShort = `${url.pathname}${url.search}${url.hash}`.includes("@")
  if (!/^amqps?:$/.test(url.protocol) || !/^[^,]+$/.test(url.hostname) || cutShort) return undefined
  if (!url.searchParams.has("heartbeat")) url.searchParams.set("heartbeat", String(heartbeatSeconds))
  // Headers must fit in one frame, so with small frames one message could end the connection again and again.
  url.searchParams.delete("frameMax")
  return { url: Redacted.make(url.href), label: `${url.protocol}//${url.host}${url.pathname}` }
}

const malformed = (problem: string): Broker.Misconfigured =>
  new Broker.Misconfigured({
    message:
      `${problem} Write amqp://user:password@host:5672/vhost, or amqps:// for TLS, with commas between whole URLs. ` +
      "In a password, write / as %2F, ? as %3F, # as %23 and % as %25."
  })

/** Every address in a URL or a list of them. */
export const parseAll = (
  input: Text | ReadonlyArray<Text>
): Effect.Effect<ReadonlyArray<Address>, Broker.Misconfigured> => {
  const texts = [input]
    .flat()
    .map((text) => (Redacted.isRedacted(text) ? Redacted.value(text) : text))
    .flatMap((text) => String(text ?? "").split(separator))
    .map((text) => text.replace(padding, ""))
    .filter((text) => text !== "")
  if (texts.length === 0) return Effect.fail(malformed("The RabbitMQ URL is empty."))
  return Effect.forEach(texts, (text, index) => {
    const address = parse(text)
    const which = texts.length > 1 ? `RabbitMQ URL ${index + 1} of ${texts.length}` : "The RabbitMQ URL"
    return address ? Effect.succeed(address) : Effect.fail(malformed(`${which} is malformed.`))
  })
}
