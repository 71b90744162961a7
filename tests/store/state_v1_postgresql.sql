-- A version 1 state in PostgreSQL. Never edit it: every release must open it.
CREATE TABLE public.alembic_version (
    version_num character varying(32) NOT NULL
);
CREATE TABLE public.decisions (
    number bigint NOT NULL,
    at double precision NOT NULL,
    kind text NOT NULL COLLATE pg_catalog."C",
    message text NOT NULL COLLATE pg_catalog."C",
    warning boolean NOT NULL,
    pool text COLLATE pg_catalog."C",
    machine text COLLATE pg_catalog."C",
    lease text COLLATE pg_catalog."C",
    runner text COLLATE pg_catalog."C",
    job text COLLATE pg_catalog."C"
);
CREATE SEQUENCE public.decisions_number_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.decisions_number_seq OWNED BY public.decisions.number;
CREATE TABLE public.installation (
    id text NOT NULL COLLATE pg_catalog."C",
    committed_at double precision
);
CREATE TABLE public.jobs (
    id text NOT NULL COLLATE pg_catalog."C",
    live boolean NOT NULL,
    updated_at double precision NOT NULL,
    data text NOT NULL COLLATE pg_catalog."C",
    created_at double precision NOT NULL,
    forge text COLLATE pg_catalog."C",
    run text COLLATE pg_catalog."C",
    url text COLLATE pg_catalog."C"
);
CREATE TABLE public.leader (
    client text DEFAULT ''::text NOT NULL COLLATE pg_catalog."C",
    process text DEFAULT ''::text NOT NULL COLLATE pg_catalog."C",
    url text DEFAULT ''::text NOT NULL COLLATE pg_catalog."C",
    certificate text DEFAULT ''::text NOT NULL COLLATE pg_catalog."C",
    expires_at timestamp with time zone,
    commits bigint DEFAULT '0'::bigint NOT NULL,
    key_check text COLLATE pg_catalog."C",
    key text COLLATE pg_catalog."C"
);
CREATE TABLE public.leases (
    id text NOT NULL COLLATE pg_catalog."C",
    live boolean NOT NULL,
    updated_at double precision NOT NULL,
    data text NOT NULL COLLATE pg_catalog."C",
    pool text COLLATE pg_catalog."C",
    key text COLLATE pg_catalog."C"
);
CREATE TABLE public.machines (
    id text NOT NULL COLLATE pg_catalog."C",
    live boolean NOT NULL,
    updated_at double precision NOT NULL,
    data text NOT NULL COLLATE pg_catalog."C",
    pool text COLLATE pg_catalog."C"
);
CREATE TABLE public.memos (
    id text NOT NULL COLLATE pg_catalog."C",
    live boolean NOT NULL,
    updated_at double precision NOT NULL,
    data text NOT NULL COLLATE pg_catalog."C"
);
CREATE TABLE public.problems (
    id text NOT NULL COLLATE pg_catalog."C",
    live boolean NOT NULL,
    updated_at double precision NOT NULL,
    data text NOT NULL COLLATE pg_catalog."C"
);
CREATE TABLE public.runners (
    id text NOT NULL COLLATE pg_catalog."C",
    live boolean NOT NULL,
    updated_at double precision NOT NULL,
    data text NOT NULL COLLATE pg_catalog."C",
    pool text COLLATE pg_catalog."C",
    forge text COLLATE pg_catalog."C",
    sealed bytea
);
ALTER TABLE ONLY public.decisions ALTER COLUMN number SET DEFAULT nextval('public.decisions_number_seq'::regclass);
INSERT INTO public.alembic_version VALUES ('1');
INSERT INTO public.decisions VALUES (1, 1, 'machine.creating', '1 queued', false, 'small', 'm1', NULL, NULL, NULL);
INSERT INTO public.installation VALUES ('abc123', 5);
INSERT INTO public.jobs VALUES ('main/7', true, 5, '{"id":"main/7","forge":"main","ref":"7","state":"queued","since":1.0,"created_at":1.0,"labels":["linux"],"place":0,"queued_at":null,"started_at":null,"runner":"","handle":"","attempt":0,"repo":"","run":"12","workflow":"","name":"","url":"","conclusion":"","counted":false,"anonymous":false,"strikes":0,"held_until":null,"live":true}', 1, 'main', '12', '');
INSERT INTO public.leader VALUES ('', '', '', '', NULL, 0, '88fd42d716930e07e9f681dda38872379e4d360a95dc13de00c4b6371c5d11c0', '0000000000000000000000000000000000000000000000000000000000000000');
INSERT INTO public.leases VALUES ('l1', true, 5, '{"id":"l1","pool":"small","state":"held","since":1.0,"reason":"placed","created_at":1.0,"place":3,"forge":"","key":"","admitted":true,"machine":"m1","slot":0,"avoid":"","ttl":0.0,"timeout":0.0,"confirmed":true,"ending":null}', 'small', '');
INSERT INTO public.machines VALUES ('m1', true, 5, '{"id":"m1","pool":"small","provider":"box","state":"ready","since":1.0,"reason":"1 queued","created_at":1.0,"slots":1,"max_uses":1,"calls_home":true,"template":"","price":0.0,"ref":"","sent_at":null,"landed_at":null,"ready_at":null,"idle_since":0.0,"uses":0,"health_failures":0,"key_digest":"","delete_accepted_at":null}', 'small');
INSERT INTO public.memos VALUES ('counter', true, 5, '{"id":"counter","value":{"next":[1,2]},"live":true}');
INSERT INTO public.problems VALUES ('create/small/box', true, 5, '{"id":"create/small/box","message":"no capacity","since":1.0,"failures":0,"failed_at":0.0,"until":Infinity,"live":true}');
INSERT INTO public.runners VALUES ('r1', true, 5, '{"id":"r1","forge":"main","pool":"small","state":"working","since":2.0,"reason":"took a job","created_at":1.0,"lease":"","machine":"","offer":["linux","x64"],"max_job_time":0.0,"blind_confirmation":0.0,"ref":"","pin":"","handle":"","job":"","working_at":null,"uncounted":0.0,"door_closed_at":null,"spent_at":null,"stop_sent_at":null,"cleanup":"verify","lost":false,"suspected":false,"exit_code":null}', 'small', 'main', '\x9ce69e6b38a96045b55e8da68178b99815aa1b9bcfd7f2be65c5a2e76b2ecedd3e9f5833211d436bca2b5fa60cd3a94a7a75b2bdc0248202a25d59');
SELECT pg_catalog.setval('public.decisions_number_seq', 1, true);
ALTER TABLE ONLY public.alembic_version
    ADD CONSTRAINT alembic_version_pkey PRIMARY KEY (version_num);
ALTER TABLE ONLY public.decisions
    ADD CONSTRAINT decisions_pkey PRIMARY KEY (number);
ALTER TABLE ONLY public.installation
    ADD CONSTRAINT installation_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.jobs
    ADD CONSTRAINT jobs_pkey PRIMARY KEY (id, created_at);
ALTER TABLE ONLY public.leases
    ADD CONSTRAINT leases_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.machines
    ADD CONSTRAINT machines_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.memos
    ADD CONSTRAINT memos_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.problems
    ADD CONSTRAINT problems_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.runners
    ADD CONSTRAINT runners_pkey PRIMARY KEY (id);
CREATE INDEX ix_decisions_at ON public.decisions USING btree (at);
CREATE INDEX ix_decisions_job ON public.decisions USING btree (job) WHERE (job IS NOT NULL);
CREATE INDEX ix_decisions_lease ON public.decisions USING btree (lease) WHERE (lease IS NOT NULL);
CREATE INDEX ix_decisions_machine ON public.decisions USING btree (machine) WHERE (machine IS NOT NULL);
CREATE INDEX ix_decisions_pool ON public.decisions USING btree (pool) WHERE (pool IS NOT NULL);
CREATE INDEX ix_decisions_runner ON public.decisions USING btree (runner) WHERE (runner IS NOT NULL);
CREATE INDEX ix_jobs_age ON public.jobs USING btree (live, updated_at);
CREATE INDEX ix_jobs_run ON public.jobs USING btree (run);
CREATE INDEX ix_jobs_url ON public.jobs USING btree (url);
CREATE INDEX ix_leases_age ON public.leases USING btree (live, updated_at);
CREATE INDEX ix_leases_key ON public.leases USING btree (key);
CREATE INDEX ix_machines_age ON public.machines USING btree (live, updated_at);
CREATE INDEX ix_memos_age ON public.memos USING btree (live, updated_at);
CREATE INDEX ix_problems_age ON public.problems USING btree (live, updated_at);
CREATE INDEX ix_runners_age ON public.runners USING btree (live, updated_at);
