-- A state as version 1 wrote it, under a key of zeros. Never edit it: it must open for ever.
PRAGMA application_id = 1752396908;
BEGIN TRANSACTION;
CREATE TABLE alembic_version (
	version_num VARCHAR(32) NOT NULL,
	PRIMARY KEY (version_num)
);
INSERT INTO "alembic_version" VALUES('1');
CREATE TABLE decisions (
	number INTEGER NOT NULL,
	at DOUBLE NOT NULL,
	kind TEXT NOT NULL,
	message TEXT NOT NULL,
	warning BOOLEAN NOT NULL,
	pool TEXT,
	machine TEXT,
	lease TEXT,
	runner TEXT,
	job TEXT,
	PRIMARY KEY (number)
);
INSERT INTO "decisions" VALUES(1,1.0,'machine.creating','1 queued',0,'small','m1',NULL,NULL,NULL);
CREATE TABLE installation (
	id TEXT NOT NULL,
	committed_at DOUBLE,
	PRIMARY KEY (id)
);
INSERT INTO "installation" VALUES('abc123',5.0);
CREATE TABLE jobs (
	id TEXT NOT NULL,
	live BOOLEAN NOT NULL,
	updated_at DOUBLE NOT NULL,
	data TEXT NOT NULL,
	created_at DOUBLE NOT NULL,
	forge TEXT,
	run TEXT,
	url TEXT, 
	PRIMARY KEY (id, created_at)
);
INSERT INTO "jobs" VALUES('main/7',1,5.0,'{"id":"main/7","forge":"main","ref":"7","state":"queued","since":1.0,"created_at":1.0,"labels":["linux"],"place":0,"queued_at":null,"started_at":null,"runner":"","handle":"","attempt":0,"repo":"","run":"12","workflow":"","name":"","url":"","conclusion":"","counted":false,"anonymous":false,"strikes":0,"held_until":null,"live":true}',1.0,'main','12','');
CREATE TABLE leases (
	id TEXT NOT NULL,
	live BOOLEAN NOT NULL,
	updated_at DOUBLE NOT NULL,
	data TEXT NOT NULL,
	pool TEXT,
	"key" TEXT, 
	PRIMARY KEY (id)
);
INSERT INTO "leases" VALUES('l1',1,5.0,'{"id":"l1","pool":"small","state":"held","since":1.0,"reason":"placed","created_at":1.0,"place":3,"forge":"","key":"","admitted":true,"machine":"m1","slot":0,"avoid":"","ttl":0.0,"timeout":0.0,"confirmed":true,"ending":null}','small','');
CREATE TABLE machines (
	id TEXT NOT NULL,
	live BOOLEAN NOT NULL,
	updated_at DOUBLE NOT NULL,
	data TEXT NOT NULL,
	pool TEXT,
	PRIMARY KEY (id)
);
INSERT INTO "machines" VALUES('m1',1,5.0,'{"id":"m1","pool":"small","provider":"box","state":"ready","since":1.0,"reason":"1 queued","created_at":1.0,"slots":1,"max_uses":1,"calls_home":true,"template":"","price":0.0,"ref":"","sent_at":null,"landed_at":null,"ready_at":null,"idle_since":0.0,"uses":0,"health_failures":0,"key_digest":"","delete_accepted_at":null}','small');
CREATE TABLE memos (
	id TEXT NOT NULL,
	live BOOLEAN NOT NULL,
	updated_at DOUBLE NOT NULL,
	data TEXT NOT NULL,
	PRIMARY KEY (id)
);
INSERT INTO "memos" VALUES('counter',1,5.0,'{"id":"counter","value":{"next":[1,2]},"live":true}');
CREATE TABLE problems (
	id TEXT NOT NULL,
	live BOOLEAN NOT NULL,
	updated_at DOUBLE NOT NULL,
	data TEXT NOT NULL,
	PRIMARY KEY (id)
);
INSERT INTO "problems" VALUES('create/small/box',1,5.0,'{"id":"create/small/box","message":"no capacity","since":1.0,"failures":0,"failed_at":0.0,"until":Infinity,"live":true}');
CREATE TABLE runners (
	id TEXT NOT NULL,
	live BOOLEAN NOT NULL,
	updated_at DOUBLE NOT NULL,
	data TEXT NOT NULL,
	pool TEXT,
	forge TEXT,
	sealed BLOB,
	PRIMARY KEY (id)
);
INSERT INTO "runners" VALUES('r1',1,5.0,'{"id":"r1","forge":"main","pool":"small","state":"working","since":2.0,"reason":"took a job","created_at":1.0,"lease":"","machine":"","offer":["linux","x64"],"max_job_time":0.0,"blind_confirmation":0.0,"ref":"","pin":"","handle":"","job":"","working_at":null,"uncounted":0.0,"door_closed_at":null,"spent_at":null,"stop_sent_at":null,"cleanup":"verify","lost":false,"suspected":false,"exit_code":null}','small','main',X'9CE69E6B38A96045B55E8DA68178B99815AA1B9BCFD7F2BE65C5A2E76B2ECEDD3E9F5833211D436BCA2B5FA60CD3A94A7A75B2BDC0248202A25D59');
CREATE INDEX ix_decisions_machine ON decisions (machine) WHERE machine IS NOT NULL;
CREATE INDEX ix_decisions_pool ON decisions (pool) WHERE pool IS NOT NULL;
CREATE INDEX ix_decisions_job ON decisions (job) WHERE job IS NOT NULL;
CREATE INDEX ix_decisions_at ON decisions (at);
CREATE INDEX ix_decisions_runner ON decisions (runner) WHERE runner IS NOT NULL;
CREATE INDEX ix_decisions_lease ON decisions (lease) WHERE lease IS NOT NULL;
CREATE INDEX ix_machines_age ON machines (live, updated_at);
CREATE INDEX ix_leases_age ON leases (live, updated_at);
CREATE INDEX ix_runners_age ON runners (live, updated_at);
CREATE INDEX ix_jobs_age ON jobs (live, updated_at);
CREATE INDEX ix_jobs_run ON jobs (run);
CREATE INDEX ix_jobs_url ON jobs (url);
CREATE INDEX ix_leases_key ON leases ("key");
CREATE INDEX ix_problems_age ON problems (live, updated_at);
CREATE INDEX ix_memos_age ON memos (live, updated_at);
COMMIT;
