SET client_encoding = 'UTF8';
SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;

CREATE SCHEMA waybill;

CREATE TYPE waybill.inbox_state AS ENUM (
    'waiting',
    'pending',
    'dead',
    'done',
    'discarded'
);

CREATE DOMAIN waybill.label AS text COLLATE pg_catalog."C"
	CONSTRAINT at_most_255_bytes CHECK ((octet_length(VALUE) <= 255));

CREATE TYPE waybill.outbox_state AS ENUM (
    'prepared',
    'scheduled',
    'pending',
    'sent',
    'received',
    'failed',
    'cancelled'
);

CREATE TYPE waybill.receipt_outcome AS ENUM (
    'unsigned',
    'held',
    'dead',
    'done',
    'discarded'
);

CREATE FUNCTION waybill.are_subscriber_names(_names text[]) RETURNS boolean
    LANGUAGE plpgsql IMMUTABLE STRICT
    AS $_$
        declare
          _all text := array_to_string(_names, ',');
        begin
          return _all ~ '^[^,]+(,[^,]+)*$' and _all !~ '[^A-Za-z0-9_.,-]|[^,]{101}' and string_to_array(_all, ',') = _names;
        end$_$;

CREATE DOMAIN waybill.subscriber_names AS text[]
	CONSTRAINT one_or_more_subscriber_names CHECK (waybill.are_subscriber_names(VALUE));

CREATE FUNCTION waybill.await_standby() RETURNS void
    LANGUAGE plpgsql
    AS $$
        begin
          perform from "waybill".versions where component = 'base' for key share;
        end$$;

CREATE FUNCTION waybill.claim_runs(topic text, most integer, new_fence uuid, lease double precision, held jsonb, floor timestamp with time zone) RETURNS TABLE(id text, fence text, payload text, claims integer, crashes integer, news integer, cancelling boolean, clock double precision, "correlationId" text, "causationId" text, traceparent text)
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
        #variable_conflict use_column
        begin
          return query update "waybill".runs r set state = 'running', fence = new_fence,
            due_at = "waybill".from_now(lease), claims = claims + 1,
            crashes = crashes + (state = 'running' and crashes < 2)::integer,
            waiting = null, reason = null, updated_at = greatest(r.updated_at, date_trunc('milliseconds', "waybill".now()))
          where id = any (array(
            select id from "waybill".runs where workflow = topic and due_at between floor and "waybill".now()
              and (state <> 'running' or not held ? id)
            order by due_at limit most for no key update skip locked
          ))
          returning id, fence::text, payload, claims, crashes, news, cancelling, "waybill".millis(updated_at),
            correlation_id, causation_id, traceparent;
        end $$;

CREATE FUNCTION waybill.commit_step(change jsonb, lease double precision) RETURNS TABLE(id text, state text, news integer, cancelling boolean, clock double precision, parents text)
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
        begin
          -- A worker that freezes before its COMMIT must not keep the run from the next one.
          perform set_config('idle_in_transaction_session_timeout', ceil(lease)::text, true)
            from "waybill".runs r where r.id = change ->> 'id' for no key update;
          return query select * from "waybill".write_runs(jsonb_build_array(change), lease);
        end $$;

CREATE FUNCTION waybill.deliver(run_id text, run_workflow text, run_key text, new_kind text, new_name text, new_outcome text, is_failure boolean, message_id text, may_repeat boolean) RETURNS boolean
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
        declare
          target record;
          wait record;
        begin
          -- What comes before its run makes the run's row, so that the two take turns on it.
          insert into "waybill".runs (id, workflow, key, state, created_at, updated_at)
            values (run_id, run_workflow, run_key, 'expected', "waybill".now(), date_trunc('milliseconds', "waybill".now()))
            on conflict do nothing;
          select r.news + 1 as news, r.finished_at, greatest(r.updated_at, date_trunc('milliseconds', "waybill".now())) as clock into target
            from "waybill".runs r where r.id = run_id for no key update;
          if not found then return false; end if;
          if may_repeat and exists (select from "waybill".results where run = run_id and kind = new_kind
            and name = new_name and message = message_id and outcome = new_outcome) then return true; end if;
          if target.finished_at is not null then return false; end if;
          if new_kind = 'signal' then
            select * into wait from "waybill".results
              where run = run_id and kind = 'wait' and accepts ? new_name order by follows desc limit 1;
            -- The deadline decides, not the worker: it may be down, with an earlier signal still to take.
            if wait.at <= target.clock and wait.outcome is null and not wait.keep_open and (wait.position is not null
              or not exists (select from "waybill".results where run = run_id and kind = 'signal'
                and position is null and wait.accepts ? name and at <= wait.at)) then return false; end if;
          end if;
          insert into "waybill".results as kept (run, kind, name, attempt, outcome, failed, news, message, started_at, at)
            values (run_id, new_kind, new_name, case new_kind when 'signal' then target.news else 1 end, new_outcome,
              is_failure, target.news, message_id, target.clock, target.clock)
            on conflict (run, kind, name, attempt) do update set (outcome, failed, news, message, at)
            = (excluded.outcome, excluded.failed, excluded.news, excluded.message, excluded.at)
            where kept.outcome is null;
          if found then update "waybill".runs r set news = r.news + 1, updated_at = greatest(r.updated_at, date_trunc('milliseconds', "waybill".now())),
              state = case r.state when 'waiting' then 'pending' else r.state end,
              due_at = case r.state when 'waiting' then least(r.due_at, "waybill".now()) else r.due_at end where r.id = run_id; end if;
          return true;
        end $$;

CREATE FUNCTION waybill.from_now(millis double precision) RETURNS timestamp with time zone
    LANGUAGE sql STABLE
    AS $$ select "waybill".now() + millis * interval '1 millisecond' $$;

CREATE FUNCTION waybill.id_conflict(_id text) RETURNS text
    LANGUAGE plpgsql
    AS $$
        begin
          raise unique_violation using
            message = format('Message "%s" already exists with another type or payload.', _id),
            hint = 'Give each message an id of its own.';
        end$$;

CREATE FUNCTION waybill.inbox_begin(_subscriber text, _ids text[], _sources text[], _types text[], _keys text[], _released double precision[]) RETURNS integer[]
    LANGUAGE plpgsql
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
        declare
          _known integer[];
          _old record;
        begin
          with m as (
            select *, nextval('"waybill".inbox_seq') as seq
            from unnest(_ids, _sources, _types, _keys, _released) with ordinality m (id, source, type, key, released, n)
          ), inserted as (
            insert into "waybill".inbox (id, source, subscriber, seq, type, key, state, released_at, settled_at)
            select id, source, _subscriber, seq, type, key, 'done', to_timestamp(released / 1000), "waybill".now()
            from m order by id collate "C", source collate "C", n
            on conflict do nothing returning seq
          ) select array(select n from m where seq not in (select seq from inserted)) into _known;
          for _old in
            select m.* from "waybill".watermarks w, lateral (
              select * from unnest(_ids, _sources, _released) with ordinality m (id, source, released, n)
              where m.source = w.source and to_timestamp(m.released / 1000) <= w.released_at offset 0
            ) m where w.subscriber = _subscriber and w.source = any(_sources) and m.n <> all(_known)
          loop
            delete from "waybill".inbox where id = _old.id and source = _old.source and subscriber = _subscriber;
            _known := _known || _old.n::integer;
          end loop;
          return _known;
        end$$;

CREATE FUNCTION waybill.inbox_begin_one(_subscriber text, _id text, _source text, _type text, _key text, _released double precision) RETURNS integer[]
    LANGUAGE plpgsql
    AS $$
        declare
          _at timestamptz := to_timestamp(_released / 1000);
        begin
          insert into "waybill".inbox (id, source, subscriber, type, key, state, released_at, settled_at)
          values (_id, _source, _subscriber, _type, _key, 'done', _at, "waybill".now()) on conflict do nothing;
          if found then
            perform from "waybill".watermarks where subscriber = _subscriber and source = _source and released_at >= _at;
            if not found then return null; end if;
            delete from "waybill".inbox where id = _id and source = _source and subscriber = _subscriber;
          end if;
          return '{1}';
        end$$;

CREATE FUNCTION waybill.now() RETURNS timestamp with time zone
    LANGUAGE sql STABLE
    AS $$select statement_timestamp()$$;

CREATE TABLE waybill.inbox (
    id waybill.label NOT NULL,
    source waybill.label NOT NULL,
    subscriber waybill.label NOT NULL,
    seq bigint NOT NULL,
    type text NOT NULL,
    key text COLLATE pg_catalog."C",
    state waybill.inbox_state NOT NULL,
    released_at timestamp with time zone NOT NULL,
    stored_at timestamp with time zone DEFAULT waybill.now() NOT NULL,
    settled_at timestamp with time zone,
    envelope text,
    body bytea,
    correlation_id text,
    causation_id text,
    "position" bigint,
    after_id text COLLATE pg_catalog."C",
    due_at timestamp with time zone,
    fence text,
    attempts integer DEFAULT 0 NOT NULL,
    unsettled_claims integer DEFAULT 0 NOT NULL,
    failures text,
    error text,
    refusal text,
    unread_by text,
    CONSTRAINT unfinished_rows_keep_their_message CHECK ((((state = 'pending'::waybill.inbox_state) = (due_at IS NOT NULL)) AND ((state < 'done'::waybill.inbox_state) = (body IS NOT NULL))))
);
ALTER TABLE ONLY waybill.inbox ALTER COLUMN body SET COMPRESSION lz4;

CREATE FUNCTION waybill.inbox_claim(_subscriber text, _limit integer, _new_limit integer, _bytes integer, _reader text, _fence text, _lease double precision, _floor timestamp with time zone) RETURNS SETOF waybill.inbox
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
        declare
          _new boolean;
          _due record;
        begin
          if (select paused from "waybill".subscribers where name = _subscriber) then return; end if;
          perform set_config('synchronous_commit', 'off', true);
          foreach _new in array array[false, true] loop
            for _due in
              select id, source, octet_length(body) as size from "waybill".inbox
              where subscriber = _subscriber and (attempts = 0) = _new and due_at between _floor and "waybill".now()
                and (unread_by is distinct from _reader or due_at <= "waybill".from_now(-2000))
              order by due_at limit case when _new then least(_limit, _new_limit) else _limit end for update skip locked
            loop
              return query
              update "waybill".inbox set
                unsettled_claims = unsettled_claims + (fence is not null)::integer, fence = _fence, due_at = "waybill".from_now(_lease)
              where id = _due.id and source = _due.source and subscriber = _subscriber
              returning *;
              _limit := _limit - 1;
              _bytes := _bytes - _due.size;
              if _limit = 0 or _bytes <= 0 then return; end if;
            end loop;
          end loop;
        end$$;

CREATE FUNCTION waybill.inbox_look(_subscriber text, _floor timestamp with time zone, OUT due boolean, OUT next double precision, OUT oldest double precision, OUT took double precision, OUT paused boolean) RETURNS record
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
        begin
          paused := (select it.paused from "waybill".subscribers it where name = _subscriber) is true;
          
          declare
            _began timestamptz := clock_timestamp();
            _oldest timestamptz := (select min(due_at) from unnest(array[false, true]) is_new, lateral (
              select due_at from "waybill".inbox
              where subscriber = _subscriber and (attempts = 0) = is_new and due_at between _floor and "waybill".now()
              order by due_at limit 1
            ) earliest);
          begin
            took := date_part('epoch', clock_timestamp() - _began) * 1000;
            due := _oldest is not null;
            oldest := "waybill".millis(coalesce(_oldest, "waybill".now()));
          end;
          next := "waybill".millis_until((
            select min(due_at) from unnest(array[false, true]) is_new, lateral (
              select due_at from "waybill".inbox where subscriber = _subscriber and (attempts = 0) = is_new and due_at > "waybill".now()
              order by due_at limit 1
            ) soonest
          ));
        end$$;

CREATE FUNCTION waybill.inbox_pass_turn(_subscriber text, _source text, _key text) RETURNS boolean
    LANGUAGE plpgsql
    AS $$
        declare
          _next record;
          _ready boolean;
        begin
          select id, after_id into _next from "waybill".inbox
          where key = _key and source = _source and subscriber = _subscriber and state = 'waiting'
          order by position, seq limit 1;
          if not found then
            delete from "waybill".inbox_keys where key = _key and source = _source and subscriber = _subscriber;
            return false;
          end if;
          _ready := _next.after_id is null
            or exists (select from "waybill".inbox where id = _next.after_id and source = _source and subscriber = _subscriber);
          update "waybill".inbox_keys set has_head = _ready
          where key = _key and source = _source and subscriber = _subscriber and has_head <> _ready;
          if _ready then
            update "waybill".inbox set state = 'pending', due_at = "waybill".now()
            where id = _next.id and source = _source and subscriber = _subscriber;
          end if;
          return _ready;
        end$$;

CREATE FUNCTION waybill.inbox_prune(_subscriber text, _age double precision, _limit integer) RETURNS integer
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
        declare
          _count integer;
        begin
          with pruned as (
            delete from "waybill".inbox where ctid = any(array(
              select ctid from "waybill".inbox
              where subscriber = _subscriber and body is null and greatest(settled_at, released_at) < "waybill".from_now(-_age)
              order by greatest(settled_at, released_at) limit _limit for update skip locked
            )) returning source, released_at
          ), raised as (
            insert into "waybill".watermarks as w select _subscriber, source, max(released_at) from pruned group by source order by source
            on conflict (subscriber, source) do update set released_at = greatest(w.released_at, excluded.released_at)
          ) select count(*) into _count from pruned;
          return _count;
        end$$;

CREATE FUNCTION waybill.inbox_ready(_subscriber text, _limit integer, _floor timestamp with time zone) RETURNS integer
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
        begin
          return (
            select least(_limit, count(*)) from unnest(array[false, true]) is_new, lateral (
              select from "waybill".inbox where subscriber = _subscriber and (attempts = 0) = is_new and due_at between _floor and "waybill".now()
              order by due_at desc limit _limit
            ) due
          );
        end$$;

CREATE FUNCTION waybill.inbox_resolve(_action text, _seqs bigint[]) RETURNS SETOF text
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
        declare
          _dead record;
        begin
          if _action = 'replay' then
            return query
            update "waybill".inbox set
              state = 'pending', due_at = "waybill".now(), stored_at = "waybill".now(), settled_at = null, attempts = 0, refusal = null
            where state = 'dead' and body is not null and seq = any(_seqs)
            returning subscriber::text;
            return;
          end if;
          for _dead in
            select id, source, subscriber, case when position is not null then key end as key from "waybill".inbox
            where state = 'dead' and body is not null and seq = any(_seqs) order by 4, 2, 3
          loop
            perform from "waybill".inbox_keys where key = _dead.key and source = _dead.source and subscriber = _dead.subscriber for update;
            update "waybill".inbox set state = 'discarded', settled_at = "waybill".now(), envelope = null, body = null
            where id = _dead.id and source = _dead.source and subscriber = _dead.subscriber and state::text = 'dead';
            continue when not found;
            if _dead.key is not null then perform "waybill".inbox_pass_turn(_dead.subscriber, _dead.source, _dead.key); end if;
            return next _dead.subscriber;
          end loop;
        end$$;

CREATE FUNCTION waybill.inbox_settle(_subscriber text, _changes json, _all_or_none boolean, OUT written integer[], OUT promoted boolean) RETURNS record
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
        declare
          _c record;
        begin
          written := '{}';
          promoted := false;
          for _c in
            select * from json_to_recordset(_changes) c (key text, source text) where key is not null
            order by key collate "C", source collate "C"
          loop
            perform from "waybill".inbox_keys where key = _c.key and source = _c.source and subscriber = _subscriber for update;
          end loop;
          for _c in
            select * from json_to_recordset(_changes) c (
              n integer, id text, source text, key text, fence text, change text, millis float8, attempts integer,
              failures text, error text, "unreadBy" text
            ) order by id collate "C", source collate "C", n
          loop
            if _c.change = 'Done' then
              update "waybill".inbox set
                state = 'done', settled_at = "waybill".now(), envelope = null, body = null, due_at = null, fence = null
              where id = _c.id and source = _c.source and subscriber = _subscriber and fence = _c.fence;
            else
              update "waybill".inbox set
                state = case when _c.change = 'Dead' then 'dead' else state end,
                settled_at = case when _c.change = 'Dead' then "waybill".now() end,
                due_at = "waybill".from_now(_c.millis),
                fence = case when _c.change = 'Renew' then fence end,
                unsettled_claims = case when _c.change = 'Renew' then unsettled_claims else 0 end,
                attempts = coalesce(_c.attempts, attempts),
                failures = coalesce(_c.failures, failures),
                error = case when _c.failures is null then error else _c.error end,
                unread_by = _c."unreadBy"
              where id = _c.id and source = _c.source and subscriber = _subscriber and fence = _c.fence;
            end if;
            if not found and _all_or_none then raise sqlstate 'WB001' using message = 'The lease was lost.'; end if;
            continue when not found;
            written := written || _c.n;
            if _c.key is not null then promoted := "waybill".inbox_pass_turn(_subscriber, _c.source, _c.key) or promoted; end if;
          end loop;
        end$$;

CREATE FUNCTION waybill.inbox_store(_subscriber text, _ids text[], _sources text[], _types text[], _keys text[], _released double precision[], _envelopes text[], _bodies bytea[], _correlations text[], _causes text[], _positions bigint[], _afters text[], _refusals text[], _fence text, _lease double precision) RETURNS text[]
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    SET lock_timeout TO '500ms'
    AS $$
        declare
          _seqs bigint[] := array(select nextval('"waybill".inbox_seq') from unnest(_ids));
          _headless "waybill".inbox_keys[];
          _lane "waybill".inbox_keys;
          _inserted integer;
          _outcomes text[] := array_fill('new'::text, array[cardinality(_ids)]);
          _m record;
        begin
          -- A real update: under repeatable read, a stale snapshot must fail here and not miss a row.
          with locked as (
            insert into "waybill".inbox_keys as k (key, source, subscriber)
            select distinct key collate "C", source collate "C", _subscriber
            from unnest(_keys, _sources, _positions) m (key, source, position) where position is not null order by 1, 2
            on conflict (key, source, subscriber) do update set has_head = k.has_head returning k as lane
          ) select array(select lane from locked where not (lane).has_head) into _headless;

          insert into "waybill".inbox (
            id, source, subscriber, seq, type, key, released_at, envelope, body, correlation_id, causation_id,
            position, after_id, refusal, state, due_at, fence
          )
          select id, source, _subscriber, seq, type, key, to_timestamp(released / 1000), envelope, body, correlation, cause,
            position, after, refusal,
            case when position is null then 'pending' else 'waiting' end::"waybill".inbox_state,
            case when position is null then "waybill".from_now(_lease) end,
            case when position is null then _fence end
          from unnest(_ids, _sources, _seqs, _types, _keys, _released, _envelopes, _bodies, _correlations, _causes, _positions, _afters, _refusals)
            m (id, source, seq, type, key, released, envelope, body, correlation, cause, position, after, refusal)
          order by id collate "C", source collate "C", seq
          on conflict do nothing;
          get diagnostics _inserted = row_count;

          if _inserted < cardinality(_ids) then
            perform "waybill".await_standby();
            for _m in
              select m.*, i.state from unnest(_ids, _sources, _seqs, _afters, _positions) with ordinality m (id, source, seq, after, position, n)
              left join lateral (
                select seq, state from "waybill".inbox where id = m.id and source = m.source and subscriber = _subscriber offset 0
              ) i on true
              where i.seq is distinct from m.seq
            loop
              _outcomes[_m.n] := case when _m.state <= 'pending' then 'held' else coalesce(_m.state::text, 'done') end;
              if _m.state = 'waiting' and _m.position is not null then
                update "waybill".inbox set after_id = _m.after
                where id = _m.id and source = _m.source and subscriber = _subscriber and after_id is distinct from _m.after;
              end if;
            end loop;
          end if;

          for _m in
            select * from unnest(_ids, _sources, _released, _outcomes) m (id, source, released, outcome)
            where outcome = 'new' and to_timestamp(released / 1000)
              <= (select released_at from "waybill".watermarks w where w.subscriber = _subscriber and w.source = m.source)
          loop
            update "waybill".inbox set refusal = 'Expired' where id = _m.id and source = _m.source and subscriber = _subscriber;
          end loop;

          foreach _lane in array _headless loop
            perform "waybill".inbox_pass_turn(_subscriber, _lane.source, _lane.key);
          end loop;
          return _outcomes;
        end$$;

CREATE FUNCTION waybill.load_results(run_id text, after_news integer) RETURNS TABLE(kind text, name text, attempt integer, outcome text, failed boolean, "position" integer, follows integer, news integer, finalizers boolean, at double precision)
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
        #variable_conflict use_column
        begin
          if after_news is null then
            return query select kind, name, attempt, outcome, failed, position, follows, news, finalizers,
              "waybill".millis(at) from "waybill".results where run = run_id order by news;
          else
            return query select kind, name, attempt, outcome, failed, position, follows, news, finalizers,
              "waybill".millis(at) from "waybill".results where run = run_id and news > after_news order by news;
          end if;
        end $$;

CREATE FUNCTION waybill.look_runs(topic text, floor timestamp with time zone, OUT due boolean, OUT next double precision, OUT oldest double precision, OUT took double precision) RETURNS record
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
        begin
          
          declare
            _began timestamptz := clock_timestamp();
            _oldest timestamptz := (select least(
            (select due_at from "waybill".runs where workflow = topic and due_at between floor and "waybill".now() order by due_at limit 1),
            (select due_at from "waybill".schedules where name = topic and due_at between floor and "waybill".now())));
          begin
            took := date_part('epoch', clock_timestamp() - _began) * 1000;
            due := _oldest is not null;
            oldest := "waybill".millis(coalesce(_oldest, "waybill".now()));
          end;
          next := ceil(date_part('epoch', least(
            (select due_at from "waybill".runs where workflow = topic and due_at > "waybill".now() order by due_at limit 1),
            (select due_at from "waybill".schedules where name = topic and due_at > "waybill".now())) - "waybill".now()) * 1000);
        end $$;

CREATE FUNCTION waybill.millis(at timestamp with time zone) RETURNS double precision
    LANGUAGE sql STABLE
    AS $$ select floor(date_part('epoch', at) * 1000 + 0.0005) $$;

CREATE FUNCTION waybill.millis_until(at timestamp with time zone) RETURNS double precision
    LANGUAGE sql STABLE
    AS $$ select date_part('epoch', at - "waybill".now()) * 1000 $$;

CREATE FUNCTION waybill.outbox_after(_key text, _position bigint) RETURNS text
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
        begin
          return (
            select json_object_agg(signer.subscriber, latest.id) from "waybill".signers signer, lateral (
              select id from "waybill".receipts
              where key = _key and subscriber = signer.subscriber and outcome = 'unsigned' and position < _position
              order by position desc limit 1
            ) latest
          );
        end$$;

CREATE TABLE waybill.outbox (
    id waybill.label DEFAULT gen_random_uuid() NOT NULL,
    seq bigint NOT NULL,
    type waybill.label NOT NULL,
    key waybill.label,
    body bytea NOT NULL,
    correlation_id waybill.label,
    causation_id waybill.label,
    receipts waybill.subscriber_names,
    extra json,
    state waybill.outbox_state DEFAULT 'pending'::waybill.outbox_state NOT NULL,
    enqueued_at timestamp with time zone DEFAULT waybill.now() NOT NULL,
    scheduled_at timestamp with time zone,
    released_at timestamp with time zone,
    due_at timestamp with time zone DEFAULT waybill.now(),
    fence text,
    attempts integer DEFAULT 0 NOT NULL,
    reason text,
    in_doubt boolean DEFAULT false NOT NULL,
    resend_to text,
    "position" bigint,
    entered_by xid8 DEFAULT pg_current_xact_id(),
    sent_at timestamp with time zone,
    finished_at timestamp with time zone,
    CONSTRAINT unsent_rows_are_due_and_unfinished CHECK (
CASE
    WHEN (state <= 'pending'::waybill.outbox_state) THEN ((finished_at IS NULL) AND ((due_at IS NOT NULL) OR (key IS NOT NULL)))
    ELSE ((due_at IS NULL) AND (fence IS NULL))
END)
);
ALTER TABLE ONLY waybill.outbox ALTER COLUMN body SET COMPRESSION lz4;

CREATE FUNCTION waybill.outbox_claim(_state waybill.outbox_state, _type text, _age double precision, _limit integer, _bytes integer, _fence text, _lease double precision, _floor timestamp with time zone) RETURNS SETOF waybill.outbox
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
        begin
          return query
          update "waybill".outbox set
            fence = _fence,
            due_at = "waybill".from_now(_lease),
            in_doubt = in_doubt or (fence is not null and state = 'pending')
          where id = any(array(
            select id from (
              select id, sum(size) over (rows unbounded preceding) - size as before from (
                select id, octet_length(body) as size from "waybill".outbox
                where state = _state and due_at between _floor and "waybill".from_now(-_age) and (_type is null or type = _type)
                order by due_at limit _limit for update skip locked
              ) due
            ) sized where before < _bytes
          ))
          returning *;
        end$$;

CREATE FUNCTION waybill.outbox_finish(_ids text[]) RETURNS void
    LANGUAGE plpgsql
    AS $$
        begin
          insert into "waybill".signers (subscriber)
          select name from (select distinct subscriber as name from "waybill".receipts where id = any(_ids)) expected
          where (select true from "waybill".signers where subscriber = name) is null order by name
          on conflict do nothing;
          update "waybill".outbox o set
            finished_at = "waybill".now(),
            state = case when (select bool_and(outcome::text = 'done') from "waybill".receipts r where r.id = o.id) then 'received' else state end
          where id = any(_ids) and state::text = 'sent' and finished_at is null
            and (select bool_and(outcome >= 'done') from "waybill".receipts r where r.id = o.id);
        end$$;

CREATE FUNCTION waybill.outbox_look(_topic text, _floor timestamp with time zone, OUT due boolean, OUT next double precision, OUT oldest double precision, OUT took double precision) RETURNS record
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
        declare
          _state "waybill".outbox_state;
        begin
          if _topic = 'receipts' then
            due := exists (select from "waybill".signers);
            return;
          end if;
          _state := _topic;
          
          declare
            _began timestamptz := clock_timestamp();
            _oldest timestamptz := (select due_at from "waybill".outbox where state = _state and due_at between _floor and "waybill".now() order by due_at limit 1);
          begin
            took := date_part('epoch', clock_timestamp() - _began) * 1000;
            due := _oldest is not null;
            oldest := "waybill".millis(coalesce(_oldest, "waybill".now()));
          end;
          next := "waybill".millis_until((select due_at from "waybill".outbox where state = _state and due_at > "waybill".now() order by due_at limit 1));
        end$$;

CREATE FUNCTION waybill.outbox_pass_turn(_key text, _from text) RETURNS boolean
    LANGUAGE plpgsql
    AS $$
        declare
          _next text;
        begin
          select id into _next from "waybill".outbox
          where key = _key and position is not null and state in ('pending', 'failed') order by position limit 1;
          if _next is null then
            delete from "waybill".outbox_keys where key = _key and head = _from;
            return false;
          end if;
          update "waybill".outbox_keys set head = _next where key = _key and head = _from;
          if found then update "waybill".outbox set due_at = "waybill".now() where id = _next; end if;
          return found;
        end$$;

CREATE FUNCTION waybill.outbox_place() RETURNS trigger
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
        declare
          _row record;
          _key text;
          _head text;
        begin
          if (select entered_by is null from "waybill".outbox where id = new.id) is not false then return null; end if;
          for _row in
            select id, key, state from "waybill".outbox where entered_by = pg_current_xact_id() and key is not null
            order by key, scheduled_at, seq
          loop
            if _row.state <> 'pending' then
              update "waybill".outbox set entered_by = null where id = _row.id;
              continue;
            end if;
            if _key is distinct from _row.key then
              -- A real update: under repeatable read, a stale snapshot must fail here and not miss a row.
              insert into "waybill".outbox_keys as k values (_row.key, _row.id)
              on conflict (key) do update set head = k.head returning key, head into _key, _head;
            end if;
            update "waybill".outbox set
              entered_by = null,
              position = coalesce(position, nextval('"waybill".outbox_position')),
              due_at = case when id = _head then due_at end
            where id = _row.id;
          end loop;
          return null;
        end$$;

CREATE FUNCTION waybill.outbox_prune(_age double precision, _limit integer) RETURNS integer
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
        declare
          _ids text[] := array(
            select id from "waybill".outbox where finished_at < "waybill".from_now(-_age)
            order by finished_at limit _limit for update skip locked
          );
        begin
          delete from "waybill".outbox where id = any(_ids);
          delete from "waybill".receipts where id = any(_ids);
          return cardinality(_ids);
        end$$;

CREATE FUNCTION waybill.outbox_release(_limit integer) RETURNS integer
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
        declare
          _count integer;
        begin
          update "waybill".outbox set
            state = 'pending', released_at = "waybill".now(), entered_by = pg_current_xact_id()
          where id = any(array(
            select id from "waybill".outbox where state = 'scheduled' and due_at <= "waybill".now()
            order by due_at, seq limit _limit for update
          ));
          get diagnostics _count = row_count;
          return _count;
        end$$;

CREATE FUNCTION waybill.outbox_renew(_ids text[], _fences text[], _lease double precision) RETURNS void
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
        begin
          update "waybill".outbox set due_at = "waybill".from_now(_lease)
          where id = any(array(
            select id from "waybill".outbox where id = any(_ids) and fence = any(_fences) for update skip locked
          ));
        end$$;

CREATE FUNCTION waybill.outbox_resends(_limit integer, _bytes integer, _timeout double precision, _max_probe double precision, _ask_again double precision) RETURNS SETOF waybill.outbox
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
        declare
          _overdue timestamptz := "waybill".from_now(-_timeout);
          _signer "waybill".signers;
          _picked "waybill".receipts[] := '{}';
          _found "waybill".receipts[];
          _receipt "waybill".receipts;
          _row "waybill".outbox;
        begin
          for _signer in select * from "waybill".signers order by probed_at, subscriber for update skip locked loop
            exit when cardinality(_picked) >= _limit;
            _found := array(
              select r from "waybill".receipts r
              where subscriber = _signer.subscriber and outcome = 'unsigned' and waiting_since <= _overdue
              order by waiting_since limit _limit - cardinality(_picked) for update skip locked
            );
            continue when cardinality(_found) = 0;
            if _found[1].waiting_since < _signer.heard_through then
              _picked := _picked || array(select r from unnest(_found) r where waiting_since < _signer.heard_through);
            elsif _signer.probed_at <= "waybill".from_now(-least(_max_probe, _timeout * 2 ^ least(30, greatest(0, _signer.probes - 1)))) then
              _picked := _picked || _found;
              update "waybill".signers set probed_at = "waybill".now(), probes = probes + 1 where subscriber = _signer.subscriber;
            end if;
          end loop;
          _picked := _picked || array(
            select r from "waybill".receipts r where outcome in ('held', 'dead') and waiting_since <= "waybill".from_now(-greatest(_ask_again, _timeout))
            order by waiting_since limit _limit - cardinality(_picked) for update skip locked
          );
          foreach _receipt in array _picked loop
            update "waybill".receipts set
              resends = resends + 1,
              waiting_since = "waybill".now() + coalesce("waybill".now() - signed_at, '0')
            where id = _receipt.id and subscriber = _receipt.subscriber;
            select * into _row from "waybill".outbox where id = _receipt.id;
            if not found then
              -- Someone deleted the message by hand.
              delete from "waybill".receipts where id = _receipt.id;
              continue;
            end if;
            _row.resend_to := _receipt.subscriber;
            return next _row;
            _bytes := _bytes - octet_length(_row.body);
            exit when _bytes <= 0;
          end loop;
        end$$;

CREATE FUNCTION waybill.outbox_sent(_ids text[], _fence text, OUT made text[], OUT promoted boolean) RETURNS record
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
        declare
          _rest record;
        begin
          perform set_config('synchronous_commit', 'off', true);
          with plain as (
            update "waybill".outbox set
              state = 'sent', fence = null, due_at = null, reason = null, resend_to = null, in_doubt = true,
              sent_at = "waybill".now(), finished_at = "waybill".now()
            where id = any(_ids) and fence = _fence and state::text = 'pending' and key is null and receipts is null
            returning id::text
          ) select array(select id from plain) into made;
          promoted := false;
          if cardinality(made) = cardinality(_ids) then return; end if;
          select * into _rest from "waybill".outbox_settle((
            select json_agg(json_build_object('n', n, 'id', id, 'from', 'pending', 'to', 'sent', 'fence', _fence))
            from unnest(_ids) with ordinality c (id, n) where id <> all(made)
          ));
          made := made || array(select _ids[n] from unnest(_rest.made) n);
          promoted := _rest.promoted;
        end$$;

CREATE FUNCTION waybill.outbox_settle(_changes json, OUT made integer[], OUT promoted boolean) RETURNS record
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
        declare
          _change record;
          _row record;
          _key text;
          _signed text[] := '{}';
        begin
          made := '{}';
          promoted := false;
          for _key in
            select distinct (select key from "waybill".outbox where id = c.id) from json_to_recordset(_changes) c (id text, "from" text)
            where c."from" in ('pending', 'failed') order by 1
          loop
            perform from "waybill".outbox_keys where key = _key for update;
          end loop;
          for _change in
            select *, "from" in ('prepared', 'sent', 'received') and "to" = 'pending' as enters
            from json_to_recordset(_changes) c (
              n integer, id text, "from" text, fence text, "to" "waybill".outbox_state, "dueInMillis" float8, reason text,
              attempts integer, "inDoubt" boolean, "resendTo" text, forced boolean
            ) order by id collate "C", n
          loop
            update "waybill".outbox set
              state = _change."to",
              fence = null,
              reason = _change.reason,
              resend_to = _change."resendTo",
              attempts = coalesce(_change.attempts, attempts),
              in_doubt = in_doubt or _change."inDoubt" is true or _change."to" = 'sent'
                or (state = 'pending' and fence is not null and _change.fence is null),
              due_at = case when _change."to" <= 'pending' and (due_at is not null or state <> 'pending')
                then "waybill".from_now(coalesce(_change."dueInMillis", 0)) end,
              entered_by = case when _change.enters then pg_current_xact_id() else entered_by end,
              released_at = case when state = 'prepared' and _change.enters then "waybill".now() else released_at end,
              sent_at = case when _change."to" = 'sent' then "waybill".now() else sent_at end,
              finished_at = case when _change."to" = 'cancelled' or (_change."to" = 'sent' and receipts is null) then "waybill".now() end
            where id = _change.id and state::text = _change."from" and (_change.fence is null or fence = _change.fence)
              and (_change."to" <> 'cancelled' or _change.forced or not (in_doubt or (state = 'pending' and fence is not null)))
            returning key, position, receipts into _row;
            continue when not found;
            made := made || _change.n;
            if _change."to" = 'sent' and _row.receipts is not null then
              insert into "waybill".receipts (id, subscriber, key, position)
              select _change.id, unnest(_row.receipts), _row.key, _row.position on conflict do nothing;
              _signed := _signed || _change.id;
            end if;
            -- A copy in doubt may have been signed for, and must not be asked about.
            if _change."to" = 'cancelled' then delete from "waybill".receipts where id = _change.id and outcome::text in ('held', 'dead'); end if;
            if _row.position is not null and _change."to" in ('sent', 'cancelled') then
              promoted := "waybill".outbox_pass_turn(_row.key, _change.id) or promoted;
            end if;
          end loop;
          if _signed <> '{}' then perform "waybill".outbox_finish(_signed); end if;
        end$$;

CREATE FUNCTION waybill.outbox_sign(_receipts json) RETURNS void
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
        declare
          _ids text[] := array(select id from json_to_recordset(_receipts) r (id text));
          _heard record;
        begin
          perform set_config('synchronous_commit', 'off', true);
          perform from "waybill".outbox where id = any(_ids) order by id for update;
          insert into "waybill".receipts as old (id, subscriber, outcome, key, position, signed_at)
          select distinct on (r.id, r.subscriber) r.id, r.subscriber, r.outcome, o.key, o.position, "waybill".now()
          from json_to_recordset(_receipts) r (n integer, id text, subscriber text, outcome "waybill".receipt_outcome),
            lateral (select key, position, receipts, state from "waybill".outbox where id = r.id offset 0) o
          where r.subscriber = any(o.receipts) and o.state between 'pending' and 'failed'
          order by r.id, r.subscriber, case when r.outcome >= 'done' then n end, n desc
          on conflict (id, subscriber) do update set
            outcome = excluded.outcome, signed_at = excluded.signed_at, waiting_since = excluded.signed_at
          where old.outcome < 'done' and old.outcome <> excluded.outcome;
          perform "waybill".outbox_finish(_ids);
          for _heard in
            select subscriber, max("sentAt") as sent_at from json_to_recordset(_receipts) r (id text, subscriber text, "sentAt" float8)
            where (select true from "waybill".receipts e where e.id = r.id and e.subscriber = r.subscriber)
            group by 1 order by 1
          loop
            update "waybill".signers set
              heard_through = greatest(heard_through, least(to_timestamp(_heard.sent_at / 1000), "waybill".now())), probes = 0,
              -- A subscriber that is working through its queue needs no probe.
              probed_at = case when to_timestamp(_heard.sent_at / 1000) >= heard_through then "waybill".now() else probed_at end
            where subscriber = _heard.subscriber;
          end loop;
        end$$;

CREATE FUNCTION waybill.start_runs(starts jsonb, lease double precision, shared boolean) RETURNS TABLE(id text, news integer, clock double precision)
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
        #variable_conflict use_column
        begin
          -- An open transaction that starts or signals one of these runs must not hold up the others.
          if shared then perform set_config('lock_timeout', '100ms', true); end if;
          return query insert into "waybill".runs as r (id, workflow, key, state, payload, due_at, fence, claims,
            awaited_by, parent_id, correlation_id, causation_id, traceparent, created_at, updated_at)
          select s.id, s.workflow, s.key, case when s.fence is null then 'pending' else 'running' end, s.payload,
            "waybill".from_now(case when s.fence is null then 0 else lease end), s.fence, (s.fence is not null)::integer,
            case when s.awaited then array[s."parentId"] else '{}' end, s."parentId", s."correlationId",
            s."causationId", s.traceparent, "waybill".now(), date_trunc('milliseconds', "waybill".now())
          from jsonb_to_recordset(starts) as s(id text, workflow text, key text, payload text, fence uuid,
            awaited boolean, "parentId" text, "correlationId" text, "causationId" text, traceparent text)
          where not exists (select from "waybill".runs o where o.id = s.id and o.state <> 'expected' offset 0)
          on conflict (id) do update set (workflow, key, state, payload, due_at, fence, claims, awaited_by, parent_id,
            correlation_id, causation_id, traceparent, created_at, updated_at) = (excluded.workflow, excluded.key,
            excluded.state, excluded.payload, excluded.due_at, excluded.fence, excluded.claims, excluded.awaited_by,
            excluded.parent_id, excluded.correlation_id, excluded.causation_id, excluded.traceparent,
            excluded.created_at, greatest(r.updated_at, date_trunc('milliseconds', "waybill".now())))
          where r.state = 'expected'
          returning r.id, r.news, "waybill".millis(r.updated_at);
          if not found then perform "waybill".await_standby(); end if;
        end $$;

CREATE FUNCTION waybill.tell_parents() RETURNS trigger
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
        begin
          with told as (
            update "waybill".runs r set news = r.news + 1, updated_at = greatest(r.updated_at, date_trunc('milliseconds', "waybill".now())),
              state = case r.state when 'waiting' then 'pending' else r.state end,
              due_at = case r.state when 'waiting' then least(r.due_at, "waybill".now()) else r.due_at end
            where r.id = any (new.awaited_by) and r.finished_at is null returning r.id, r.news, r.updated_at
          )
          insert into "waybill".results as kept (run, kind, name, attempt, outcome, failed, news, started_at, at)
          select id, 'child', new.workflow || '/' || new.id, 1, new.outcome, new.state <> 'succeeded', news,
            new.created_at, updated_at from told
          on conflict (run, kind, name, attempt) do update set (outcome, failed, news, message, at)
            = (excluded.outcome, excluded.failed, excluded.news, excluded.message, excluded.at)
            where kept.outcome is null;
          return null;
        end $$;

CREATE FUNCTION waybill.try_lock_runs(ids text[]) RETURNS boolean
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
        begin
          return (select count(*) from "waybill".runs where id = any (ids)) = (select count(*)
            from (select from "waybill".runs where id = any (ids) for no key update skip locked) locked);
        end $$;

CREATE FUNCTION waybill.write_runs(changes jsonb, lease double precision) RETURNS TABLE(id text, state text, news integer, cancelling boolean, clock double precision, parents text)
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
        #variable_conflict use_column
        begin
          return query with held as materialized (
            select c.*, case
              when r.news <> c.seen and (c.state = 'waiting' or c.state = 'suspended' and r.cancelling) then 'pending'
              else coalesce(c.state, 'running') end as next
            from jsonb_to_recordset(changes) as c(id text, fence uuid, entries jsonb, state text, outcome text,
              reason text, waiting jsonb, due float8, seen integer, crashes integer)
            -- A locked run is left out and tried again, so that it does not stall the others.
            cross join lateral (select o.news, o.cancelling, o.awaited_by from "waybill".runs o
              where o.id = c.id and o.fence = c.fence for no key update skip locked) r
            where case when c.outcome is null or r.awaited_by = '{}' then true
              else "waybill".try_lock_runs(r.awaited_by) end
          ), changed as (
            update "waybill".runs r set state = h.next, outcome = h.outcome, reason = h.reason, waiting = h.waiting,
              fence = case h.next when 'running' then r.fence end,
              due_at = case h.next
                when 'running' then case when r.due_at > "waybill".from_now(lease * 0.75) then r.due_at else "waybill".from_now(lease) end
                when 'pending' then "waybill".now()
                when 'waiting' then (timestamptz 'epoch' + h.due * interval '1 millisecond') end,
              crashes = coalesce(h.crashes, r.crashes),
              updated_at = greatest(r.updated_at, date_trunc('milliseconds', "waybill".now())),
              finished_at = case when h.outcome is not null then "waybill".now() end
            from held h where r.id = h.id
            returning r.id, r.state, r.news, r.cancelling, r.updated_at, r.awaited_by, r.finished_at, h.entries
          ), saved as (
            insert into "waybill".results as old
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
          select c.id, c.state, c.news, c.cancelling, "waybill".millis(c.updated_at),
            case when c.finished_at is not null and c.awaited_by <> '{}' then (select
              json_agg(json_build_array(p.workflow, p.id))::text from "waybill".runs p where p.id = any (c.awaited_by)) end
          from changed c;
        end $$;

CREATE FUNCTION waybill.write_step(run_id text, run_fence uuid, step text, step_attempt integer, step_outcome text, is_failure boolean, step_position integer, took double precision, lease double precision, OUT news integer, OUT cancelling boolean, OUT clock double precision) RETURNS record
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_hashjoin TO 'off'
    SET enable_mergejoin TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
        declare
          now timestamptz;
        begin
          perform from "waybill".runs where id = run_id and fence = run_fence for no key update skip locked;
          if not found then return; end if;
          update "waybill".runs r set due_at = case when r.due_at > "waybill".from_now(lease * 0.75) then r.due_at else "waybill".from_now(lease) end, crashes = 0, updated_at = greatest(r.updated_at, date_trunc('milliseconds', "waybill".now()))
            where id = run_id returning r.news, r.cancelling, r.updated_at into news, cancelling, now;
          insert into "waybill".results (run, kind, name, attempt, outcome, failed, position, started_at, at)
            values (run_id, 'step', step, step_attempt, step_outcome, is_failure, step_position,
              now - took * interval '1 millisecond', now)
            on conflict do nothing;
          clock := "waybill".millis(now);
        end $$;

CREATE TABLE waybill.alerts (
    version bigint NOT NULL,
    state text NOT NULL
);

CREATE TABLE waybill.changes (
    seq bigint NOT NULL,
    at timestamp with time zone DEFAULT waybill.now() NOT NULL,
    actor text NOT NULL,
    action text NOT NULL,
    target text NOT NULL,
    outcome text
);

ALTER TABLE waybill.changes ALTER COLUMN seq ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME waybill.changes_seq_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);

CREATE TABLE waybill.inbox_keys (
    key waybill.label NOT NULL,
    source waybill.label NOT NULL,
    subscriber waybill.label NOT NULL,
    has_head boolean DEFAULT false NOT NULL
);

ALTER TABLE waybill.inbox ALTER COLUMN seq ADD GENERATED BY DEFAULT AS IDENTITY (
    SEQUENCE NAME waybill.inbox_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);

CREATE TABLE waybill.outbox_keys (
    key waybill.label NOT NULL,
    head waybill.label NOT NULL
);

CREATE SEQUENCE waybill.outbox_position
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;

ALTER TABLE waybill.outbox ALTER COLUMN seq ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME waybill.outbox_seq_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);

CREATE TABLE waybill.receipts (
    id waybill.label NOT NULL,
    subscriber waybill.label NOT NULL,
    outcome waybill.receipt_outcome DEFAULT 'unsigned'::waybill.receipt_outcome NOT NULL,
    key waybill.label,
    "position" bigint,
    waiting_since timestamp with time zone DEFAULT waybill.now() NOT NULL,
    signed_at timestamp with time zone,
    resends integer DEFAULT 0 NOT NULL
);

CREATE TABLE waybill.results (
    run text NOT NULL COLLATE pg_catalog."C",
    kind text NOT NULL COLLATE pg_catalog."C",
    name text NOT NULL COLLATE pg_catalog."C",
    attempt integer NOT NULL,
    outcome text,
    failed boolean DEFAULT false NOT NULL,
    "position" integer,
    follows integer,
    news integer,
    accepts jsonb,
    keep_open boolean,
    finalizers boolean,
    message text,
    started_at timestamp with time zone NOT NULL,
    at timestamp with time zone,
    CONSTRAINT results_kind_check CHECK ((kind = ANY ('{step,timer,deferred,signal,wait,child,start,compensation,patch}'::text[])))
);

CREATE TABLE waybill.runs (
    id text NOT NULL COLLATE pg_catalog."C",
    seq bigint NOT NULL,
    workflow text NOT NULL COLLATE pg_catalog."C",
    key text COLLATE pg_catalog."C",
    state text NOT NULL,
    payload text,
    outcome text,
    reason text,
    waiting jsonb,
    due_at timestamp with time zone,
    fence uuid,
    claims integer DEFAULT 0 NOT NULL,
    crashes integer DEFAULT 0 NOT NULL,
    news integer DEFAULT 0 NOT NULL,
    cancelling boolean DEFAULT false NOT NULL,
    awaited_by text[] DEFAULT '{}'::text[] NOT NULL,
    parent_id text COLLATE pg_catalog."C",
    correlation_id text COLLATE pg_catalog."C",
    causation_id text COLLATE pg_catalog."C",
    traceparent text,
    created_at timestamp with time zone NOT NULL,
    updated_at timestamp with time zone NOT NULL,
    finished_at timestamp with time zone,
    CONSTRAINT state_machine CHECK ((
CASE state
    WHEN 'running'::text THEN ((fence IS NOT NULL) AND (due_at IS NOT NULL))
    WHEN 'pending'::text THEN ((fence IS NULL) AND (due_at IS NOT NULL))
    WHEN 'waiting'::text THEN (fence IS NULL)
    ELSE ((state = ANY ('{expected,suspended,succeeded,failed,cancelled}'::text[])) AND (fence IS NULL) AND (due_at IS NULL))
END AND ((finished_at IS NOT NULL) = (state = ANY ('{succeeded,failed,cancelled}'::text[])))))
)
WITH (fillfactor='50');

ALTER TABLE waybill.runs ALTER COLUMN seq ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME waybill.runs_seq_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);

CREATE TABLE waybill.schedules (
    name text NOT NULL COLLATE pg_catalog."C",
    cron text NOT NULL,
    due_at timestamp with time zone NOT NULL
);

CREATE TABLE waybill.signers (
    subscriber waybill.label NOT NULL,
    heard_through timestamp with time zone DEFAULT '-infinity'::timestamp with time zone NOT NULL,
    probed_at timestamp with time zone DEFAULT '-infinity'::timestamp with time zone NOT NULL,
    probes integer DEFAULT 0 NOT NULL
);

CREATE TABLE waybill.source (
    id text NOT NULL
);

CREATE TABLE waybill.subscribers (
    name waybill.label NOT NULL,
    paused boolean DEFAULT false NOT NULL
);

CREATE TABLE waybill.versions (
    component text NOT NULL,
    version integer NOT NULL,
    oldest_code integer NOT NULL
);

CREATE TABLE waybill.watermarks (
    subscriber waybill.label NOT NULL,
    source waybill.label NOT NULL,
    released_at timestamp with time zone NOT NULL
);

CREATE TABLE waybill.workflows (
    name waybill.label NOT NULL
);

ALTER TABLE ONLY waybill.alerts
    ADD CONSTRAINT alerts_pkey PRIMARY KEY (version);

ALTER TABLE ONLY waybill.changes
    ADD CONSTRAINT changes_pkey PRIMARY KEY (seq);

ALTER TABLE ONLY waybill.inbox_keys
    ADD CONSTRAINT inbox_keys_pkey PRIMARY KEY (key, source, subscriber);

ALTER TABLE ONLY waybill.inbox
    ADD CONSTRAINT inbox_pkey PRIMARY KEY (id, source, subscriber);

ALTER TABLE ONLY waybill.outbox_keys
    ADD CONSTRAINT outbox_keys_pkey PRIMARY KEY (key);

ALTER TABLE ONLY waybill.outbox
    ADD CONSTRAINT outbox_pkey PRIMARY KEY (id);

ALTER TABLE ONLY waybill.receipts
    ADD CONSTRAINT receipts_pkey PRIMARY KEY (id, subscriber);

ALTER TABLE ONLY waybill.results
    ADD CONSTRAINT results_pkey PRIMARY KEY (run, kind, name, attempt);

ALTER TABLE ONLY waybill.runs
    ADD CONSTRAINT runs_pkey PRIMARY KEY (id);

ALTER TABLE ONLY waybill.schedules
    ADD CONSTRAINT schedules_pkey PRIMARY KEY (name);

ALTER TABLE ONLY waybill.signers
    ADD CONSTRAINT signers_pkey PRIMARY KEY (subscriber);

ALTER TABLE ONLY waybill.source
    ADD CONSTRAINT source_pkey PRIMARY KEY (id);

ALTER TABLE ONLY waybill.subscribers
    ADD CONSTRAINT subscribers_pkey PRIMARY KEY (name);

ALTER TABLE ONLY waybill.versions
    ADD CONSTRAINT versions_pkey PRIMARY KEY (component);

ALTER TABLE ONLY waybill.watermarks
    ADD CONSTRAINT watermarks_pkey PRIMARY KEY (subscriber, source);

ALTER TABLE ONLY waybill.workflows
    ADD CONSTRAINT workflows_pkey PRIMARY KEY (name);

CREATE INDEX inbox_due ON waybill.inbox USING btree (subscriber, ((attempts = 0)), due_at) WHERE (due_at IS NOT NULL);

CREATE INDEX inbox_finished ON waybill.inbox USING btree (subscriber, GREATEST(settled_at, released_at)) WHERE (body IS NULL);

CREATE INDEX inbox_listed ON waybill.inbox USING btree (state, seq) WHERE (body IS NOT NULL);

CREATE INDEX inbox_waiting ON waybill.inbox USING btree (key, source, subscriber, "position", seq) WHERE (state = 'waiting'::waybill.inbox_state);

CREATE INDEX outbox_by_cause ON waybill.outbox USING btree (causation_id) WHERE (causation_id IS NOT NULL);

CREATE INDEX outbox_by_correlation ON waybill.outbox USING btree (correlation_id) WHERE (correlation_id IS NOT NULL);

CREATE INDEX outbox_by_key ON waybill.outbox USING btree (key, seq) WHERE ((key IS NOT NULL) AND (entered_by IS NULL));

CREATE INDEX outbox_by_time ON waybill.outbox USING brin (enqueued_at) WITH (autosummarize='on');

CREATE INDEX outbox_due ON waybill.outbox USING btree (state, due_at, seq) WHERE (due_at IS NOT NULL);

CREATE INDEX outbox_entering ON waybill.outbox USING btree (entered_by) WHERE ((entered_by IS NOT NULL) AND (key IS NOT NULL));

CREATE INDEX outbox_finished ON waybill.outbox USING btree (finished_at) WHERE (finished_at IS NOT NULL);

CREATE INDEX outbox_listed ON waybill.outbox USING btree (state, seq);

CREATE INDEX outbox_queued ON waybill.outbox USING btree (key, "position") WHERE (("position" IS NOT NULL) AND (state = ANY (ARRAY['pending'::waybill.outbox_state, 'failed'::waybill.outbox_state])));

CREATE INDEX receipts_undone ON waybill.receipts USING btree (waiting_since) WHERE (outcome = ANY (ARRAY['held'::waybill.receipt_outcome, 'dead'::waybill.receipt_outcome]));

CREATE INDEX receipts_unsigned ON waybill.receipts USING btree (subscriber, waiting_since) WHERE (outcome = 'unsigned'::waybill.receipt_outcome);

CREATE INDEX receipts_unsigned_by_key ON waybill.receipts USING btree (key, subscriber, "position") WHERE ((outcome = 'unsigned'::waybill.receipt_outcome) AND (key IS NOT NULL));

CREATE INDEX results_news ON waybill.results USING btree (run, news) WHERE (news IS NOT NULL);

CREATE INDEX results_unused ON waybill.results USING btree (run) WHERE ((kind = 'signal'::text) AND ("position" IS NULL));

CREATE INDEX results_waits ON waybill.results USING btree (run, follows) WHERE (kind = 'wait'::text);

CREATE INDEX runs_by_causation ON waybill.runs USING btree (causation_id) WHERE (causation_id IS NOT NULL);

CREATE INDEX runs_by_correlation ON waybill.runs USING btree (correlation_id) WHERE (correlation_id IS NOT NULL);

CREATE INDEX runs_by_parent ON waybill.runs USING btree (parent_id) WHERE (parent_id IS NOT NULL);

CREATE INDEX runs_by_state ON waybill.runs USING btree (state, workflow, seq);

CREATE INDEX runs_due ON waybill.runs USING btree (workflow, due_at) WHERE (due_at IS NOT NULL);

CREATE INDEX runs_finished ON waybill.runs USING btree (finished_at) WHERE (finished_at IS NOT NULL);

CREATE INDEX runs_newest ON waybill.runs USING btree (seq);

CREATE CONSTRAINT TRIGGER place AFTER INSERT OR UPDATE OF entered_by ON waybill.outbox DEFERRABLE INITIALLY DEFERRED FOR EACH ROW WHEN (((new.key IS NOT NULL) AND (new.entered_by IS NOT NULL))) EXECUTE FUNCTION waybill.outbox_place();

CREATE TRIGGER tell_parents AFTER UPDATE OF finished_at ON waybill.runs FOR EACH ROW WHEN (((new.finished_at IS NOT NULL) AND (new.awaited_by <> '{}'::text[]))) EXECUTE FUNCTION waybill.tell_parents();
