/**
 * The functions that take messages into the inbox. A row with a position is ordered. Keys are locked before rows, and
 * each in sorted order. A watermark is read after the insert, in a later statement, so that a prune which removed the
 * first copy just before is seen.
 */
import { routine } from "./routine.ts"

const identity = `_subscriber text, _ids text[], _sources text[], _types text[], _keys text[], _released float8[]`

/** The statements that create them. */
export const inboxIntake = (s: string): ReadonlyArray<string> => [
  // Returns the places, from 1, of the messages that are not provably new.
  `create function ${s}.inbox_begin(${identity}) returns integer[] language plpgsql
          set plan_cache_mode = force_generic_plan
        as $$
        declare
          _known integer[];
          _old record;
        begin
          with m as (
            select *, nextval('${s}.inbox_seq') as seq
            from unnest(_ids, _sources, _types, _keys, _released) with ordinality m (id, source, type, key, released, n)
          ), inserted as (
            insert into ${s}.inbox (id, source, subscriber, seq, type, key, state, released_at, settled_at)
            select id, source, _subscriber, seq, type, key, 'done', to_timestamp(released / 1000), ${s}.now()
            from m order by id collate "C", source collate "C", n
            on conflict do nothing returning seq
          ) select array(select n from m where seq not in (select seq from inserted)) into _known;
          for _old in
            select m.* from ${s}.watermarks w, lateral (
              select * from unnest(_ids, _sources, _released) with ordinality m (id, source, released, n)
              where m.source = w.source and to_timestamp(m.released / 1000) <= w.released_at offset 0
            ) m where w.subscriber = _subscriber and w.source = any(_sources) and m.n <> all(_known)
          loop
            delete from ${s}.inbox where id = _old.id and source = _old.source and subscriber = _subscriber;
            _known := _known || _old.n::integer;
          end loop;
          return _known;
        end$$`,

  // The same for one message, at a fraction of the cost.
  `create function ${s}.inbox_begin_one(_subscriber text, _id text, _source text, _type text, _key text, _released float8)
          returns integer[] language plpgsql as $$
        declare
          _at timestamptz := to_timestamp(_released / 1000);
        begin
          insert into ${s}.inbox (id, source, subscriber, type, key, state, released_at, settled_at)
          values (_id, _source, _subscriber, _type, _key, 'done', _at, ${s}.now()) on conflict do nothing;
          if found then
            perform from ${s}.watermarks where subscriber = _subscriber and source = _source and released_at >= _at;
            if not found then return null; end if;
            delete from ${s}.inbox where id = _id and source = _source and subscriber = _subscriber;
          end if;
          return '{1}';
        end$$`,

  // The caller holds the key's lock, and the key has no head. Returns whether it has one now.
  `create function ${s}.inbox_pass_turn(_subscriber text, _source text, _key text) returns boolean language plpgsql as $$
        declare
          _next record;
          _ready boolean;
        begin
          select id, after_id into _next from ${s}.inbox
          where key = _key and source = _source and subscriber = _subscriber and state = 'waiting'
          order by position, seq limit 1;
          if not found then
            delete from ${s}.inbox_keys where key = _key and source = _source and subscriber = _subscriber;
            return false;
          end if;
          _ready := _next.after_id is null
            or exists (select from ${s}.inbox where id = _next.after_id and source = _source and subscriber = _subscriber);
          update ${s}.inbox_keys set has_head = _ready
          where key = _key and source = _source and subscriber = _subscriber and has_head <> _ready;
          if _ready then
            update ${s}.inbox set state = 'pending', due_at = ${s}.now()
            where id = _next.id and source = _source and subscriber = _subscriber;
          end if;
          return _ready;
        end$$`,

  routine(
    `${s}.inbox_store(
          ${identity}, _envelopes text[], _bodies bytea[], _correlations text[], _causes text[],
          _positions bigint[], _afters text[], _refusals text[], _fence text, _lease float8
        ) returns text[]`,
    `
        declare
          _seqs bigint[] := array(select nextval('${s}.inbox_seq') from unnest(_ids));
          _headless ${s}.inbox_keys[];
          _lane ${s}.inbox_keys;
          _inserted integer;
          _outcomes text[] := array_fill('new'::text, array[cardinality(_ids)]);
          _m record;
        begin
          -- A real update: under repeatable read, a stale snapshot must fail here and not miss a row.
          with locked as (
            insert into ${s}.inbox_keys as k (key, source, subscriber)
            select distinct key collate "C", source collate "C", _subscriber
            from unnest(_keys, _sources, _positions) m (key, source, position) where position is not null order by 1, 2
            on conflict (key, source, subscriber) do update set has_head = k.has_head returning k as lane
          ) select array(select lane from locked where not (lane).has_head) into _headless;

          insert into ${s}.inbox (
            id, source, subscriber, seq, type, key, released_at, envelope, body, correlation_id, causation_id,
            position, after_id, refusal, state, due_at, fence
          )
          select id, source, _subscriber, seq, type, key, to_timestamp(released / 1000), envelope, body, correlation, cause,
            position, after, refusal,
            case when position is null then 'pending' else 'waiting' end::${s}.inbox_state,
            case when position is null then ${s}.from_now(_lease) end,
            case when position is null then _fence end
          from unnest(_ids, _sources, _seqs, _types, _keys, _released, _envelopes, _bodies, _correlations, _causes, _positions, _afters, _refusals)
            m (id, source, seq, type, key, released, envelope, body, correlation, cause, position, after, refusal)
          order by id collate "C", source collate "C", seq
          on conflict do nothing;
          get diagnostics _inserted = row_count;

          if _inserted < cardinality(_ids) then
            perform ${s}.await_standby();
            for _m in
              select m.*, i.state from unnest(_ids, _sources, _seqs, _afters, _positions) with ordinality m (id, source, seq, after, position, n)
              left join lateral (
                select seq, state from ${s}.inbox where id = m.id and source = m.source and subscriber = _subscriber offset 0
              ) i on true
              where i.seq is distinct from m.seq
            loop
              _outcomes[_m.n] := case when _m.state <= 'pending' then 'held' else coalesce(_m.state::text, 'done') end;
              if _m.state = 'waiting' and _m.position is not null then
                update ${s}.inbox set after_id = _m.after
                where id = _m.id and source = _m.source and subscriber = _subscriber and after_id is distinct from _m.after;
              end if;
            end loop;
          end if;

          for _m in
            select * from unnest(_ids, _sources, _released, _outcomes) m (id, source, released, outcome)
            where outcome = 'new' and to_timestamp(released / 1000)
              <= (select released_at from ${s}.watermarks w where w.subscriber = _subscriber and w.source = m.source)
          loop
            update ${s}.inbox set refusal = 'Expired' where id = _m.id and source = _m.source and subscriber = _subscriber;
          end loop;

          foreach _lane in array _headless loop
            perform ${s}.inbox_pass_turn(_subscriber, _lane.source, _lane.key);
          end loop;
          return _outcomes;
        end`,
    // A frozen process may hold one of the rows. Failing soon lets the others be stored without it.
    "lock_timeout = '500ms'"
  )
]
