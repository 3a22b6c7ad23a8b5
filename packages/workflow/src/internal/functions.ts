/**
 * The engine's writes. As functions they cost one round trip, read afresh after each lock, and keep their plans behind
 * a pooler. Whatever changes a run or its results holds the lock on the run's row.
 */
import { byIndex, fromMillis, tick } from "./sql.ts"

/** Counts news on the run `r`, and wakes it if it waits. A worker that is parking it compares the count. */
const bump = (schema: string): string => `news = r.news + 1, updated_at = ${tick(schema)},
              state = case r.state when 'waiting' then 'pending' else r.state end,
              due_at = case r.state when 'waiting' then least(r.due_at, ${schema}.now()) else r.due_at end`

/** News completes the entry `kept` that the run made when it began to wait. The first outcome stands. */
const completeEntry = `on conflict (run, kind, name, attempt) do update set (outcome, failed, news, message, at)
            = (excluded.outcome, excluded.failed, excluded.news, excluded.message, excluded.at)
            where kept.outcome is null`

const startRuns = (schema: string): string =>
  `create function ${schema}.start_runs(starts jsonb, lease float8, shared boolean)
          returns table (id text, news integer, clock float8) ${byIndex} as $$
        #variable_conflict use_column
        begin
          -- An open transaction that starts or signals one of these runs must not hold up the others.
          if shared then perform set_config('lock_timeout', '100ms', true); end if;
          return query insert into ${schema}.runs as r (id, workflow, key, state, payload, due_at, fence, claims,
            awaited_by, parent_id, correlation_id, causation_id, traceparent, created_at, updated_at)
          select s.id, s.workflow, s.key, case when s.fence is null then 'pending' else 'running' end, s.payload,
            ${schema}.from_now(case when s.fence is null then 0 else lease end), s.fence, (s.fence is not null)::integer,
            case when s.awaited then array[s."parentId"] else '{}' end, s."parentId", s."correlationId",
            s."causationId", s.traceparent, ${schema}.now(), date_trunc('milliseconds', ${schema}.now())
          from jsonb_to_recordset(starts) as s(id text, workflow text, key text, payload text, fence uuid,
            awaited boolean, "parentId" text, "correlationId" text, "causationId" text, traceparent text)
          where not exists (select from ${schema}.runs o where o.id = s.id and o.state <> 'expected' offset 0)
          on conflict (id) do update set (workflow, key, state, payload, due_at, fence, claims, awaited_by, parent_id,
            correlation_id, causation_id, traceparent, created_at, updated_at) = (excluded.workflow, excluded.key,
            excluded.state, excluded.payload, excluded.due_at, excluded.fence, excluded.claims, excluded.awaited_by,
            excluded.parent_id, excluded.correlation_id, excluded.causation_id, excluded.traceparent,
            excluded.created_at, ${tick(schema)})
          where r.state = 'expected'
          returning r.id, r.news, ${schema}.millis(r.updated_at);
          if not found then perform ${schema}.await_standby(); end if;
        end $$`

const lockRuns = (schema: string): string =>
  `create function ${schema}.try_lock_runs(ids text[]) returns boolean ${byIndex} as $$
        begin
          return (select count(*) from ${schema}.runs where id = any (ids)) = (select count(*)
            from (select from ${schema}.runs where id = any (ids) for no key update skip locked) locked);
        end $$`

const written = "table (id text, state text, news integer, cancelling boolean, clock float8, parents text)"

/** The end of the lease of the run `r`. It moves only now and then, so that most writes touch no index. */
const renewed = (schema: string): string =>
  `case when r.due_at > ${schema}.from_now(lease * 0.75) then r.due_at else ${schema}.from_now(lease) end`

const writeRuns = (schema: string): string =>
  `create function ${schema}.write_runs(changes jsonb, lease float8) returns ${written} ${byIndex} as $$
        #variable_conflict use_column
        begin
          return query with held as materialized (
            select c.*, case
              when r.news <> c.seen and (c.state = 'waiting' or c.state = 'suspended' and r.cancelling) then 'pending'
              else coalesce(c.state, 'running') end as next
            from jsonb_to_recordset(changes) as c(id text, fence uuid, entries jsonb, state text, outcome text,
              reason text, waiting jsonb, due float8, seen integer, crashes integer)
            -- A locked run is left out and tried again, so that it does not stall the others.
            cross join lateral (select o.news, o.cancelling, o.awaited_by from ${schema}.runs o
              where o.id = c.id and o.fence = c.fence for no key update skip locked) r
            where case when c.outcome is null or r.awaited_by = '{}' then true
              else ${schema}.try_lock_runs(r.awaited_by) end
          ), changed as (
            update ${schema}.runs r set state = h.next, outcome = h.outcome, reason = h.reason, waiting = h.waiting,
              fence = case h.next when 'running' then r.fence end,
              due_at = case h.next
                when 'running' then ${renewed(schema)}
                when 'pending' then ${schema}.now()
                when 'waiting' then ${fromMillis("h.due")} end,
              crashes = coalesce(h.crashes, r.crashes),
              updated_at = ${tick(schema)},
              finished_at = case when h.outcome is not null then ${schema}.now() end
            from held h where r.id = h.id
            returning r.id, r.state, r.news, r.cancelling, r.updated_at, r.awaited_by, r.finished_at, h.entries
          ), saved as (
            insert into ${schema}.results as old
              (run, kind, name, attempt, outcome, failed, position, follows, accepts, keep_open, finalizers,
              started_at, at)
            select c.id, e.kind, e.name, e.attempt, e.outcome, e.failed is true, e.position, e.follows, e.accepts,
              e."keepOpen", e.finalizers, c.updated_at - coalesce(e.took, 0) * interval '1 millisecond',
              case when e.outcome is null then c.updated_at + e.millis * interval '1 millisecond' else c.updated_at end
            from changed c cross join lateral jsonb_to_recordset(c.entries) as e(kind text, name text, attempt integer,
              outcome text, failed boolean, position integer, follows integer, accepts jsonb, "keepOpen" boolean,
              finalizers boolean, took float8, millis float8)
            on conflict (run, kind, name, attempt) do update set
              position = coalesce(old.position, excluded.position),
              follows = coalesce(old.follows, excluded.follows),
              outcome = coalesce(old.outcome, excluded.outcome),
              failed = case when old.outcome is null then excluded.failed else old.failed end,
              at = case when old.outcome is null and excluded.outcome is not null then excluded.at else old.at end
          )
          select c.id, c.state, c.news, c.cancelling, ${schema}.millis(c.updated_at),
            case when c.finished_at is not null and c.awaited_by <> '{}' then (select
              json_agg(json_build_array(p.workflow, p.id))::text from ${schema}.runs p where p.id = any (c.awaited_by)) end
          from changed c;
        end $$`

/** What `write_runs` does for one step of one run, at a fraction of the cost. A lone run waits for each of these. */
const writeStep = (schema: string): string =>
  `create function ${schema}.write_step(
          run_id text, run_fence uuid, step text, step_attempt integer, step_outcome text, is_failure boolean,
          step_position integer, took float8, lease float8, out news integer, out cancelling boolean, out clock float8
        ) ${byIndex} as $$
        declare
          now timestamptz;
        begin
          perform from ${schema}.runs where id = run_id and fence = run_fence for no key update skip locked;
          if not found then return; end if;
          update ${schema}.runs r set due_at = ${renewed(schema)}, crashes = 0, updated_at = ${tick(schema)}
            where id = run_id returning r.news, r.cancelling, r.updated_at into news, cancelling, now;
          insert into ${schema}.results (run, kind, name, attempt, outcome, failed, position, started_at, at)
            values (run_id, 'step', step, step_attempt, step_outcome, is_failure, step_position,
              now - took * interval '1 millisecond', now)
            on conflict do nothing;
          clock := ${schema}.millis(now);
        end $$`

const commitStep = (schema: string): string =>
  `create function ${schema}.commit_step(change jsonb, lease float8) returns ${written} ${byIndex} as $$
        begin
          -- A worker that freezes before its COMMIT must not keep the run from the next one.
          perform set_config('idle_in_transaction_session_timeout', ceil(lease)::text, true)
            from ${schema}.runs r where r.id = change ->> 'id' for no key update;
          return query select * from ${schema}.write_runs(jsonb_build_array(change), lease);
        end $$`

const deliver = (schema: string): string =>
  `create function ${schema}.deliver(
          run_id text, run_workflow text, run_key text, new_kind text, new_name text, new_outcome text,
          is_failure boolean, message_id text, may_repeat boolean
        ) returns boolean ${byIndex} as $$
        declare
          target record;
          wait record;
        begin
          -- What comes before its run makes the run's row, so that the two take turns on it.
          insert into ${schema}.runs (id, workflow, key, state, created_at, updated_at)
            values (run_id, run_workflow, run_key, 'expected', ${schema}.now(), date_trunc('milliseconds', ${schema}.now()))
            on conflict do nothing;
          select r.news + 1 as news, r.finished_at, ${tick(schema)} as clock into target
            from ${schema}.runs r where r.id = run_id for no key update;
          if not found then return false; end if;
          if may_repeat and exists (select from ${schema}.results where run = run_id and kind = new_kind
            and name = new_name and message = message_id and outcome = new_outcome) then return true; end if;
          if target.finished_at is not null then return false; end if;
          if new_kind = 'signal' then
            select * into wait from ${schema}.results
              where run = run_id and kind = 'wait' and accepts ? new_name order by follows desc limit 1;
            -- The deadline decides, not the worker: it may be down, with an earlier signal still to take.
            if wait.at <= target.clock and wait.outcome is null and not wait.keep_open and (wait.position is not null
              or not exists (select from ${schema}.results where run = run_id and kind = 'signal'
                and position is null and wait.accepts ? name and at <= wait.at)) then return false; end if;
          end if;
          insert into ${schema}.results as kept (run, kind, name, attempt, outcome, failed, news, message, started_at, at)
            values (run_id, new_kind, new_name, case new_kind when 'signal' then target.news else 1 end, new_outcome,
              is_failure, target.news, message_id, target.clock, target.clock)
            ${completeEntry};
          if found then update ${schema}.runs r set ${bump(schema)} where r.id = run_id; end if;
          return true;
        end $$`

const tellParents = (schema: string): ReadonlyArray<string> => [
  `create function ${schema}.tell_parents() returns trigger ${byIndex} as $$
        begin
          with told as (
            update ${schema}.runs r set ${bump(schema)}
            where r.id = any (new.awaited_by) and r.finished_at is null returning r.id, r.news, r.updated_at
          )
          insert into ${schema}.results as kept (run, kind, name, attempt, outcome, failed, news, started_at, at)
          select id, 'child', new.workflow || '/' || new.id, 1, new.outcome, new.state <> 'succeeded', news,
            new.created_at, updated_at from told
          ${completeEntry};
          return null;
        end $$`,
  `create trigger tell_parents after update of finished_at on ${schema}.runs for each row
          when (new.finished_at is not null and new.awaited_by <> '{}') execute function ${schema}.tell_parents()`
]

/** The statements that create the functions. */
export const functions = (schema: string): ReadonlyArray<string> => [
  ...[startRuns, lockRuns, writeRuns, writeStep, commitStep, deliver].map((create) => create(schema)),
  ...tellParents(schema)
]
