BEGIN TRANSACTION;
CREATE TABLE client_changes (line TEXT NOT NULL);
INSERT INTO "client_changes" VALUES('{"action": "client.add", "client": "web", "at": "2026-12-29T03:47:57Z", "uid": 0, "domains": "www.example.test", "targets": ""}');
CREATE TABLE clients (
        name TEXT PRIMARY KEY, password_sha256 BLOB NOT NULL,
        domains TEXT NOT NULL, targets TEXT NOT NULL, created REAL NOT NULL);
INSERT INTO "clients" VALUES('admin',X'57B7A715E6A231F2460E70E19A9FC20D42F2F6FC6CBF7A45485415A75F0B80D2','*','*',1.79851607712989020352e+09);
INSERT INTO "clients" VALUES('web',X'2559304FD9BE454ED0C8A3264BBEB91102E3A2D000470C25A2F37968EC9C7E7B','www.example.test','',1.7985160771857163906e+09);
CREATE TABLE done_once (step TEXT PRIMARY KEY);
INSERT INTO "done_once" VALUES('admin');
CREATE TABLE records (
        name TEXT, value TEXT, zone TEXT NOT NULL, entry TEXT NOT NULL,
        client TEXT NOT NULL, expires REAL NOT NULL,
        PRIMARY KEY (name, value));
INSERT INTO "records" VALUES('_acme-challenge.www.example.test','2JVD-US1Re5ndcvYpyCRpy8ZtQuqaC6Tq2Rtr06xUe8','example.test','{"origin":"_acme-challenge.www.example.test","name":"_acme-challenge.www.example.test","zone":"example.test","value":"2JVD-US1Re5ndcvYpyCRpy8ZtQuqaC6Tq2Rtr06xUe8","ttl":60}','web',1.79851967720885872834e+09);
CREATE TABLE tokens (
        token TEXT, domain TEXT, key_authorization TEXT NOT NULL,
        client TEXT NOT NULL, expires REAL NOT NULL,
        PRIMARY KEY (token, domain)) WITHOUT ROWID;
INSERT INTO "tokens" VALUES('jrGkxh5ZbyOVj-Wqh4w7x5_cVdIBs2fgHq_DL-oKyFY','www.example.test','jrGkxh5ZbyOVj-Wqh4w7x5_cVdIBs2fgHq_DL-oKyFY.NzbLsXh8uDCcd-6MNwXF4W_7noWXFZAfHkxZsRGC9Xs','web',1.79851967719834423065e+09);
CREATE INDEX tokens_by_expiry ON tokens (expires, client);
COMMIT;
PRAGMA user_version = 1;
