-- A database of decisions in format 1, which every release must read.
BEGIN TRANSACTION;
CREATE TABLE cbandit_about (
	id TEXT NOT NULL,
	format INTEGER NOT NULL,
	PRIMARY KEY (id)
);
INSERT INTO "cbandit_about" VALUES('96d29c87-6dce-433d-9360-a42baeb1c8b9',1);
CREATE TABLE cbandit_decisions (
	number INTEGER NOT NULL,
	id TEXT NOT NULL,
	time DATETIME NOT NULL,
	version TEXT NOT NULL,
	context TEXT NOT NULL,
	available TEXT,
	item_table TEXT,
	action TEXT NOT NULL,
	propensity DOUBLE,
	page TEXT,
	position INTEGER,
	PRIMARY KEY (number),
	UNIQUE (id)
);
INSERT INTO "cbandit_decisions" VALUES(1,'01a2f5ad-09bd-7279-a3b2-b28eb560e468','2026-01-05 14:21:27.869152','bd4b81a32a05','{"age":20,"city":"Oslo"}','["s1"]',NULL,'"s1"',1.0,NULL,NULL);
INSERT INTO "cbandit_decisions" VALUES(2,'01a2f5ad-09f0-7212-a471-21a7b29579b9','2026-01-05 14:21:27.920817','bd4b81a32a05','{"age":21,"city":"Rome"}',NULL,'179349b3fca1941d3cb03928205b65cc','"x"',1.0,NULL,NULL);
INSERT INTO "cbandit_decisions" VALUES(3,'01a2f5ad-09f2-7517-99c5-23610f528420','2026-01-05 14:21:27.922388','bd4b81a32a05','{"age":22,"city":"Oslo"}','["s7"]',NULL,'"s7"',1.0,NULL,NULL);
CREATE TABLE cbandit_item_tables (
	checksum TEXT NOT NULL,
	content TEXT NOT NULL,
	PRIMARY KEY (checksum)
);
INSERT INTO "cbandit_item_tables" VALUES('7842ba9d0a41dd65cf5ae9869b6d33b5','{"ids":["s1","s4","s7"],"rows":[{"price":13.0,"kind":"b"},{"price":22.0,"kind":"a"},{"price":31.0,"kind":"b"}]}');
INSERT INTO "cbandit_item_tables" VALUES('179349b3fca1941d3cb03928205b65cc','{"ids":["x"],"rows":[{"price":15.5,"kind":"a"}]}');
CREATE TABLE cbandit_rewards (
	number INTEGER NOT NULL,
	decision TEXT NOT NULL,
	time DATETIME NOT NULL,
	reward DOUBLE NOT NULL,
	PRIMARY KEY (number),
	UNIQUE (decision)
);
INSERT INTO "cbandit_rewards" VALUES(1,'01a2f5ad-09bd-7279-a3b2-b28eb560e468','2026-01-05 14:21:27.895835',2.0);
INSERT INTO "cbandit_rewards" VALUES(2,'01a2f5ad-09f2-7517-99c5-23610f528420','2026-01-05 14:21:27.922774',0.0);
CREATE TABLE cbandit_updates (
	id TEXT NOT NULL,
	until DATETIME NOT NULL,
	last_decision BIGINT NOT NULL,
	PRIMARY KEY (id)
);
CREATE TABLE cbandit_versions (
	version TEXT NOT NULL,
	time DATETIME NOT NULL,
	description TEXT NOT NULL,
	PRIMARY KEY (version)
);
INSERT INTO "cbandit_versions" VALUES('bd4b81a32a05','2026-01-05 14:21:27.824400','{"name":"linucb","arms":null,"item_table":"7842ba9d0a41dd65cf5ae9869b6d33b5","item":"sku","listing_keys":["available"],"minimize":false,"costs":{}}');
CREATE INDEX ix_cbandit_decisions_time ON cbandit_decisions (time);
COMMIT;
