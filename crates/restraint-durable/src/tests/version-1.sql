--
-- PostgreSQL database dump
--


-- Dumped from database version 15.18 (Debian 15.18-0+deb12u1)
-- Dumped by pg_dump version 15.18 (Debian 15.18-0+deb12u1)

SET statement_timeout = 0;
SET lock_timeout = 0;
SET idle_in_transaction_session_timeout = 0;
SET client_encoding = 'UTF8';
SET standard_conforming_strings = on;
SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;
SET xmloption = content;
SET client_min_messages = warning;
SET row_security = off;

SET default_tablespace = '';

SET default_table_access_method = heap;

--
-- Name: restraint_buckets; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.restraint_buckets (
    name text NOT NULL,
    millionths bigint NOT NULL,
    refilled_at bigint NOT NULL
);


--
-- Name: restraint_prunes; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.restraint_prunes (
    pruned_at bigint NOT NULL,
    operator text NOT NULL,
    what text NOT NULL
);


--
-- Name: restraint_runs; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.restraint_runs (
    id text NOT NULL,
    job text NOT NULL,
    status text NOT NULL,
    nonce bigint NOT NULL,
    generation bigint NOT NULL,
    version bigint NOT NULL,
    urgency bigint NOT NULL,
    due bigint,
    updated bigint NOT NULL,
    record text NOT NULL
);


--
-- Name: restraint_schema; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.restraint_schema (
    version bigint NOT NULL
);


--
-- Data for Name: restraint_buckets; Type: TABLE DATA; Schema: public; Owner: -
--

COPY public.restraint_buckets (name, millionths, refilled_at) FROM stdin;
bank	7000000	1798215488666
\.


--
-- Data for Name: restraint_prunes; Type: TABLE DATA; Schema: public; Owner: -
--

COPY public.restraint_prunes (pruned_at, operator, what) FROM stdin;
1798215426916	ada	pruned runs last written by 2026-12-25T16:17:05.916Z: 1
\.


--
-- Data for Name: restraint_runs; Type: TABLE DATA; Schema: public; Owner: -
--

COPY public.restraint_runs (id, job, status, nonce, generation, version, urgency, due, updated, record) FROM stdin;
submitted	payout	waiting	3538820925644113	1	1	1	1798215426916	1798215426916	{"id":"submitted","job":"payout","status":"waiting","needs_person":false,"generation":1,"version":1,"input":7,"created":"2026-12-25T16:17:06.916Z","updated":"2026-12-25T16:17:06.916Z","deadline":"2126-12-01T16:17:06.916Z","not_before":null,"cancel_requested":false,"steps":[{"name":"pay","undoes":null,"done":false,"result":null,"attempts":0,"allowed":3,"in_flight":false,"idempotency_key":null,"effect":"none","lookups":0,"tokens_spent":0,"delays_ms":[],"last_error":null,"turns":0,"kind":"operation","stand_in":false,"earlier_attempts":0,"unknown_failures":0,"refusals":0,"prepaid":0,"in_doubt":false,"key_since":null,"retry_at":null,"inquiry":null,"halt":null,"guard":null,"turn":null}],"exit":null,"changes":[],"history":[],"nonce":3538820925644113,"fencing_token":0,"lease":null,"halt":null,"outbox":{"notices":[],"failures":0,"retry_at":null}}
delayed	payout	waiting	8697770308412801	1	2	1	1798215447727	1798215426916	{"id":"delayed","job":"payout","status":"waiting","needs_person":false,"generation":1,"version":2,"input":7,"created":"2026-12-25T16:17:06.916Z","updated":"2026-12-25T16:17:06.916Z","deadline":"2126-12-01T16:17:06.916Z","not_before":"2026-12-25T16:17:27.727Z","cancel_requested":false,"steps":[{"name":"pay","undoes":null,"done":false,"result":null,"attempts":1,"allowed":3,"in_flight":false,"idempotency_key":"1ee69375922581-0-0","effect":"none","lookups":0,"tokens_spent":0,"delays_ms":[20810],"last_error":{"at":"2026-12-25T16:17:06.916Z","class":"throttled","message":"the bank said no"},"turns":0,"kind":"operation","stand_in":false,"earlier_attempts":0,"unknown_failures":0,"refusals":0,"prepaid":0,"in_doubt":false,"key_since":"2026-12-25T16:17:06.916Z","retry_at":"2026-12-25T16:17:27.727Z","inquiry":null,"halt":null,"guard":null,"turn":null}],"exit":null,"changes":[],"history":[{"at":"2026-12-25T16:17:06.916Z","by":"pay","what":"attempt 1"},{"at":"2026-12-25T16:17:06.916Z","by":"pay","what":"throttled: the bank said no"}],"nonce":8697770308412801,"fencing_token":1798215426916,"lease":null,"halt":null,"outbox":{"notices":[],"failures":0,"retry_at":null}}
abandoned	payout	running	1411152138358056	1	1	1	1798215428016	1798215427016	{"id":"abandoned","job":"payout","status":"running","needs_person":false,"generation":1,"version":1,"input":7,"created":"2026-12-25T16:17:07.016Z","updated":"2026-12-25T16:17:07.016Z","deadline":"2126-12-01T16:17:07.016Z","not_before":null,"cancel_requested":false,"steps":[{"name":"pay","undoes":null,"done":false,"result":null,"attempts":1,"allowed":3,"in_flight":true,"idempotency_key":"05036f75ee4d28-0-0","effect":"none","lookups":0,"tokens_spent":0,"delays_ms":[],"last_error":null,"turns":0,"kind":"operation","stand_in":false,"earlier_attempts":0,"unknown_failures":0,"refusals":0,"prepaid":0,"in_doubt":false,"key_since":"2026-12-25T16:17:07.016Z","retry_at":null,"inquiry":null,"halt":null,"guard":null,"turn":null}],"exit":null,"changes":[],"history":[{"at":"2026-12-25T16:17:07.016Z","by":"pay","what":"attempt 1"}],"nonce":1411152138358056,"fencing_token":1798215427016,"lease":{"owner":5838652071611997,"length_ms":2000},"halt":null,"outbox":{"notices":[],"failures":0,"retry_at":null}}
unconfirmed	payout	running	7397488264956619	1	1	1	1798215428116	1798215427116	{"id":"unconfirmed","job":"payout","status":"running","needs_person":false,"generation":1,"version":1,"input":7,"created":"2026-12-25T16:17:07.116Z","updated":"2026-12-25T16:17:07.116Z","deadline":"2126-12-01T16:17:07.116Z","not_before":null,"cancel_requested":false,"steps":[{"name":"pay","undoes":null,"done":false,"result":null,"attempts":1,"allowed":3,"in_flight":true,"idempotency_key":"1a47f9f4434acb-0-0","effect":"none","lookups":0,"tokens_spent":0,"delays_ms":[],"last_error":null,"turns":0,"kind":"operation","stand_in":false,"earlier_attempts":0,"unknown_failures":0,"refusals":0,"prepaid":0,"in_doubt":false,"key_since":"2026-12-25T16:17:07.116Z","retry_at":null,"inquiry":null,"halt":null,"guard":null,"turn":null}],"exit":null,"changes":[],"history":[{"at":"2026-12-25T16:17:07.116Z","by":"pay","what":"attempt 1"}],"nonce":7397488264956619,"fencing_token":1798215427116,"lease":{"owner":8757855808323863,"length_ms":2000},"halt":null,"outbox":{"notices":[],"failures":0,"retry_at":null}}
keyed	keyed	running	6348449579764430	1	1	1	1798215428216	1798215427216	{"id":"keyed","job":"keyed","status":"running","needs_person":false,"generation":1,"version":1,"input":7,"created":"2026-12-25T16:17:07.216Z","updated":"2026-12-25T16:17:07.216Z","deadline":"2126-12-01T16:17:07.216Z","not_before":null,"cancel_requested":false,"steps":[{"name":"pay","undoes":null,"done":false,"result":null,"attempts":1,"allowed":3,"in_flight":true,"idempotency_key":"168de19a138ace-0-0","effect":"none","lookups":0,"tokens_spent":0,"delays_ms":[],"last_error":null,"turns":0,"kind":"operation","stand_in":false,"earlier_attempts":0,"unknown_failures":0,"refusals":0,"prepaid":0,"in_doubt":false,"key_since":"2026-12-25T16:17:07.216Z","retry_at":null,"inquiry":null,"halt":null,"guard":null,"turn":null}],"exit":null,"changes":[],"history":[{"at":"2026-12-25T16:17:07.216Z","by":"pay","what":"attempt 1"}],"nonce":6348449579764430,"fencing_token":1798215427216,"lease":{"owner":538209261369912,"length_ms":2000},"halt":null,"outbox":{"notices":[],"failures":0,"retry_at":null}}
undoing	order	waiting	5697699030965163	1	4	1	1798215447385	1798215427316	{"id":"undoing","job":"order","status":"waiting","needs_person":false,"generation":1,"version":4,"input":7,"created":"2026-12-25T16:17:07.316Z","updated":"2026-12-25T16:17:07.316Z","deadline":"2126-12-01T16:17:07.316Z","not_before":"2026-12-25T16:17:27.385Z","cancel_requested":false,"steps":[{"name":"hold","undoes":null,"done":true,"result":7,"attempts":1,"allowed":3,"in_flight":false,"idempotency_key":"143e06eec71bab-0-0","effect":"applied","lookups":0,"tokens_spent":0,"delays_ms":[],"last_error":null,"turns":0,"kind":"operation","stand_in":false,"earlier_attempts":0,"unknown_failures":0,"refusals":0,"prepaid":0,"in_doubt":false,"key_since":null,"retry_at":null,"inquiry":null,"halt":null,"guard":null,"turn":null},{"name":"charge","undoes":null,"done":false,"result":null,"attempts":1,"allowed":3,"in_flight":false,"idempotency_key":"143e06eec71bab-1-0","effect":"none","lookups":0,"tokens_spent":0,"delays_ms":[],"last_error":{"at":"2026-12-25T16:17:07.316Z","class":"rejected","message":"the bank said no"},"turns":0,"kind":"operation","stand_in":false,"earlier_attempts":0,"unknown_failures":0,"refusals":0,"prepaid":0,"in_doubt":false,"key_since":"2026-12-25T16:17:07.316Z","retry_at":null,"inquiry":null,"halt":{"reason":"not-retryable","then":"compensate","step":"charge","detail":null},"guard":null,"turn":null},{"name":"release","undoes":"hold","done":false,"result":null,"attempts":1,"allowed":3,"in_flight":false,"idempotency_key":"143e06eec71bab-2-0","effect":"none","lookups":0,"tokens_spent":0,"delays_ms":[20068],"last_error":{"at":"2026-12-25T16:17:07.316Z","class":"throttled","message":"the bank said no"},"turns":0,"kind":"operation","stand_in":false,"earlier_attempts":0,"unknown_failures":0,"refusals":0,"prepaid":0,"in_doubt":false,"key_since":"2026-12-25T16:17:07.316Z","retry_at":"2026-12-25T16:17:27.385Z","inquiry":null,"halt":null,"guard":null,"turn":null}],"exit":null,"changes":[],"history":[{"at":"2026-12-25T16:17:07.316Z","by":"hold","what":"attempt 1"},{"at":"2026-12-25T16:17:07.316Z","by":"hold","what":"applied"},{"at":"2026-12-25T16:17:07.316Z","by":"charge","what":"attempt 1"},{"at":"2026-12-25T16:17:07.316Z","by":"charge","what":"rejected: the bank said no"},{"at":"2026-12-25T16:17:07.316Z","by":"release","what":"attempt 1"},{"at":"2026-12-25T16:17:07.316Z","by":"release","what":"throttled: the bank said no"}],"nonce":5697699030965163,"fencing_token":1798215427318,"lease":null,"halt":{"reason":"not-retryable","then":"compensate","step":"charge","detail":null},"outbox":{"notices":[],"failures":0,"retry_at":null}}
looping	patrol	running	707799026300415	1	3	1	1798215428616	1798215427616	{"id":"looping","job":"patrol","status":"running","needs_person":false,"generation":1,"version":3,"input":50,"created":"2026-12-25T16:17:07.416Z","updated":"2026-12-25T16:17:07.616Z","deadline":"2126-12-01T16:17:07.416Z","not_before":null,"cancel_requested":false,"steps":[{"name":"visit","undoes":null,"done":false,"result":{"moves":2,"rooms":50,"warnings":0},"attempts":1,"allowed":3,"in_flight":true,"idempotency_key":"0283bd4d88f5ff-0-2","effect":"none","lookups":0,"tokens_spent":0,"delays_ms":[],"last_error":null,"turns":2,"kind":"loop","stand_in":false,"earlier_attempts":2,"unknown_failures":0,"refusals":0,"prepaid":0,"in_doubt":false,"key_since":"2026-12-25T16:17:07.616Z","retry_at":null,"inquiry":null,"halt":null,"guard":{"began":"2026-12-25T16:17:07.416Z","state":{"exit":null,"in_flight":[{"action":{"key":"16a802704dd27212","kind":"action","label":"2","state":null},"estimate":{"money":"0.00","tokens":10},"step":3}],"limits":{"money":null,"time":null,"tokens":null,"turns":null},"memory":{"phases":[],"polls":[],"reasons":{"hypotheses":[],"smallest_item":null,"untested_since":null},"refusals":0,"window":[{"action":{"key":"5a015eca70f5501d","kind":"action","label":"0","state":null},"cited":false,"label":"\\"room 0\\"","novelty":"result","result":"f16c7b2af6df4da8","status":"succeeded","step":1},{"action":{"key":"9aa428fe8a012f03","kind":"action","label":"1","state":null},"cited":false,"label":"\\"room 1\\"","novelty":"result","result":"63423f620734cfbc","status":"succeeded","step":2}]},"spent":{"money":"0.00","time":{"nanos":200000000,"secs":0},"tokens":30,"turns":3},"version":1}},"turn":{"action":2,"answered":false,"answer":null}}],"exit":null,"changes":[],"history":[{"at":"2026-12-25T16:17:07.416Z","by":"visit","what":"attempt 1"},{"at":"2026-12-25T16:17:07.516Z","by":"visit","what":"applied"},{"at":"2026-12-25T16:17:07.516Z","by":"visit","what":"attempt 1"},{"at":"2026-12-25T16:17:07.616Z","by":"visit","what":"applied"},{"at":"2026-12-25T16:17:07.616Z","by":"visit","what":"attempt 1"}],"nonce":707799026300415,"fencing_token":1798215427616,"lease":{"owner":7589694925686612,"length_ms":2000},"halt":null,"outbox":{"notices":[],"failures":0,"retry_at":null}}
paid	payout	succeeded	8071845884372922	1	3	0	\N	1798215427666	{"id":"paid","job":"payout","status":"succeeded","needs_person":false,"generation":1,"version":3,"input":7,"created":"2026-12-25T16:17:07.666Z","updated":"2026-12-25T16:17:07.666Z","deadline":"2126-12-01T16:17:07.666Z","not_before":null,"cancel_requested":false,"steps":[{"name":"pay","undoes":null,"done":true,"result":7,"attempts":1,"allowed":3,"in_flight":false,"idempotency_key":"1cad4d129ea7ba-0-0","effect":"applied","lookups":0,"tokens_spent":0,"delays_ms":[],"last_error":null,"turns":0,"kind":"operation","stand_in":false,"earlier_attempts":0,"unknown_failures":0,"refusals":0,"prepaid":0,"in_doubt":false,"key_since":null,"retry_at":null,"inquiry":null,"halt":null,"guard":null,"turn":null}],"exit":{"at":"2026-12-25T16:17:07.666Z","status":"succeeded","reason":"completed","step":null,"detail":null,"last_error":null,"attempts":1,"delays_ms":[],"tokens_spent":0,"effect":"applied","uncompensated":[],"repair":null,"advice":"none"},"changes":[],"history":[{"at":"2026-12-25T16:17:07.666Z","by":"pay","what":"attempt 1"},{"at":"2026-12-25T16:17:07.666Z","by":"pay","what":"applied"}],"nonce":8071845884372922,"fencing_token":1798215427666,"lease":null,"halt":null,"outbox":{"notices":[],"failures":0,"retry_at":null}}
untold	payout	succeeded	7588881944427378	1	3	0	1798215428543	1798215427666	{"id":"untold","job":"payout","status":"succeeded","needs_person":false,"generation":1,"version":3,"input":7,"created":"2026-12-25T16:17:07.666Z","updated":"2026-12-25T16:17:07.666Z","deadline":"2126-12-01T16:17:07.666Z","not_before":null,"cancel_requested":false,"steps":[{"name":"pay","undoes":null,"done":true,"result":7,"attempts":1,"allowed":3,"in_flight":false,"idempotency_key":"1af60c448a3b72-0-0","effect":"applied","lookups":0,"tokens_spent":0,"delays_ms":[],"last_error":null,"turns":0,"kind":"operation","stand_in":false,"earlier_attempts":0,"unknown_failures":0,"refusals":0,"prepaid":0,"in_doubt":false,"key_since":null,"retry_at":null,"inquiry":null,"halt":null,"guard":null,"turn":null}],"exit":{"at":"2026-12-25T16:17:07.666Z","status":"succeeded","reason":"completed","step":null,"detail":null,"last_error":null,"attempts":1,"delays_ms":[],"tokens_spent":0,"effect":"applied","uncompensated":[],"repair":null,"advice":"none"},"changes":[],"history":[{"at":"2026-12-25T16:17:07.666Z","by":"pay","what":"attempt 1"},{"at":"2026-12-25T16:17:07.666Z","by":"pay","what":"applied"}],"nonce":7588881944427378,"fencing_token":1798215427666,"lease":null,"halt":null,"outbox":{"notices":[{"id":"1af60c448a3b72-2","run":"untold","job":"payout","needs_person":false,"exit":{"at":"2026-12-25T16:17:07.666Z","status":"succeeded","reason":"completed","step":null,"detail":null,"last_error":null,"attempts":1,"delays_ms":[],"tokens_spent":0,"effect":"applied","uncompensated":[],"repair":null,"advice":"none"}}],"failures":1,"retry_at":"2026-12-25T16:17:08.543Z"}}
rejected	payout	failed	1849653354831381	1	3	0	\N	1798215427666	{"id":"rejected","job":"payout","status":"failed","needs_person":false,"generation":1,"version":3,"input":7,"created":"2026-12-25T16:17:07.666Z","updated":"2026-12-25T16:17:07.666Z","deadline":"2126-12-01T16:17:07.666Z","not_before":null,"cancel_requested":false,"steps":[{"name":"pay","undoes":null,"done":false,"result":null,"attempts":1,"allowed":3,"in_flight":false,"idempotency_key":"06923ffb2c1e15-0-0","effect":"none","lookups":0,"tokens_spent":0,"delays_ms":[],"last_error":{"at":"2026-12-25T16:17:07.666Z","class":"rejected","message":"the bank said no"},"turns":0,"kind":"operation","stand_in":false,"earlier_attempts":0,"unknown_failures":0,"refusals":0,"prepaid":0,"in_doubt":false,"key_since":"2026-12-25T16:17:07.666Z","retry_at":null,"inquiry":null,"halt":{"reason":"not-retryable","then":"compensate","step":"pay","detail":null},"guard":null,"turn":null}],"exit":{"at":"2026-12-25T16:17:07.666Z","status":"failed","reason":"not-retryable","step":"pay","detail":null,"last_error":{"at":"2026-12-25T16:17:07.666Z","class":"rejected","message":"the bank said no"},"attempts":1,"delays_ms":[],"tokens_spent":0,"effect":"none","uncompensated":[],"repair":null,"advice":"investigate"},"changes":[],"history":[{"at":"2026-12-25T16:17:07.666Z","by":"pay","what":"attempt 1"},{"at":"2026-12-25T16:17:07.666Z","by":"pay","what":"rejected: the bank said no"}],"nonce":1849653354831381,"fencing_token":1798215427666,"lease":null,"halt":{"reason":"not-retryable","then":"compensate","step":"pay","detail":null},"outbox":{"notices":[],"failures":0,"retry_at":null}}
cancelled	payout	cancelled	5035278861741819	1	3	0	\N	1798215427666	{"id":"cancelled","job":"payout","status":"cancelled","needs_person":false,"generation":1,"version":3,"input":7,"created":"2026-12-25T16:17:07.666Z","updated":"2026-12-25T16:17:07.666Z","deadline":"2126-12-01T16:17:07.666Z","not_before":null,"cancel_requested":true,"steps":[{"name":"pay","undoes":null,"done":false,"result":null,"attempts":0,"allowed":3,"in_flight":false,"idempotency_key":null,"effect":"none","lookups":0,"tokens_spent":0,"delays_ms":[],"last_error":null,"turns":0,"kind":"operation","stand_in":false,"earlier_attempts":0,"unknown_failures":0,"refusals":0,"prepaid":0,"in_doubt":false,"key_since":null,"retry_at":null,"inquiry":null,"halt":null,"guard":null,"turn":null}],"exit":{"at":"2026-12-25T16:17:07.666Z","status":"cancelled","reason":"cancelled","step":"pay","detail":null,"last_error":null,"attempts":0,"delays_ms":[],"tokens_spent":0,"effect":"none","uncompensated":[],"repair":null,"advice":"none"},"changes":[{"at":"2026-12-25T16:17:07.666Z","by":"ada","what":"cancelled"}],"history":[],"nonce":5035278861741819,"fencing_token":0,"lease":null,"halt":{"reason":"cancelled","then":"compensate","step":"pay","detail":null},"outbox":{"notices":[],"failures":0,"retry_at":null}}
degraded	payout	degraded	5950744776044474	1	3	0	\N	1798215427666	{"id":"degraded","job":"payout","status":"degraded","needs_person":false,"generation":1,"version":3,"input":7,"created":"2026-12-25T16:17:07.666Z","updated":"2026-12-25T16:17:07.666Z","deadline":"2126-12-01T16:17:07.666Z","not_before":null,"cancel_requested":false,"steps":[{"name":"pay","undoes":null,"done":false,"result":null,"attempts":1,"allowed":3,"in_flight":false,"idempotency_key":"15242bbc866fba-0-0","effect":"none","lookups":0,"tokens_spent":0,"delays_ms":[],"last_error":{"at":"2026-12-25T16:17:07.666Z","class":"permanent","message":"the bank said no"},"turns":0,"kind":"operation","stand_in":false,"earlier_attempts":0,"unknown_failures":0,"refusals":0,"prepaid":0,"in_doubt":false,"key_since":"2026-12-25T16:17:07.666Z","retry_at":null,"inquiry":null,"halt":{"reason":"remedy","then":"degrade","step":"pay","detail":null},"guard":null,"turn":null}],"exit":{"at":"2026-12-25T16:17:07.666Z","status":"degraded","reason":"remedy","step":"pay","detail":null,"last_error":{"at":"2026-12-25T16:17:07.666Z","class":"permanent","message":"the bank said no"},"attempts":1,"delays_ms":[],"tokens_spent":0,"effect":"none","uncompensated":[],"repair":null,"advice":"none"},"changes":[],"history":[{"at":"2026-12-25T16:17:07.666Z","by":"pay","what":"attempt 1"},{"at":"2026-12-25T16:17:07.666Z","by":"pay","what":"permanent: the bank said no"}],"nonce":5950744776044474,"fencing_token":1798215427666,"lease":null,"halt":{"reason":"remedy","then":"degrade","step":"pay","detail":null},"outbox":{"notices":[],"failures":0,"retry_at":null}}
extended	payout	waiting	7400097882609264	1	8	1	1798215491813	1798215491813	{"id":"extended","job":"payout","status":"waiting","needs_person":false,"generation":1,"version":8,"input":7,"created":"2026-12-25T16:18:11.667Z","updated":"2026-12-25T16:18:11.813Z","deadline":"2126-12-01T17:18:11.667Z","not_before":null,"cancel_requested":false,"steps":[{"name":"pay","undoes":null,"done":false,"result":null,"attempts":3,"allowed":5,"in_flight":false,"idempotency_key":"1a4a598d989670-0-0","effect":"none","lookups":0,"tokens_spent":2,"delays_ms":[45,99],"last_error":{"at":"2026-12-25T16:18:11.813Z","class":"transient","message":"the bank said no"},"turns":0,"kind":"operation","stand_in":false,"earlier_attempts":0,"unknown_failures":0,"refusals":0,"prepaid":2,"in_doubt":false,"key_since":"2026-12-25T16:18:11.813Z","retry_at":null,"inquiry":null,"halt":null,"guard":null,"turn":null}],"exit":null,"changes":[{"at":"2026-12-25T16:18:11.813Z","by":"ada","what":"extended: attempts +2, time +1h"}],"history":[{"at":"2026-12-25T16:18:11.667Z","by":"pay","what":"attempt 1"},{"at":"2026-12-25T16:18:11.667Z","by":"pay","what":"transient: the bank said no"},{"at":"2026-12-25T16:18:11.713Z","by":"pay","what":"attempt 2"},{"at":"2026-12-25T16:18:11.713Z","by":"pay","what":"transient: the bank said no"},{"at":"2026-12-25T16:18:11.813Z","by":"pay","what":"attempt 3"},{"at":"2026-12-25T16:18:11.813Z","by":"pay","what":"transient: the bank said no"}],"nonce":7400097882609264,"fencing_token":1798215491813,"lease":null,"halt":null,"outbox":{"notices":[],"failures":0,"retry_at":null}}
stuck	payout	escalated	6518159435519151	1	111	2	\N	1798215491667	{"id":"stuck","job":"payout","status":"escalated","needs_person":true,"generation":1,"version":111,"input":7,"created":"2026-12-25T16:17:07.666Z","updated":"2026-12-25T16:18:11.667Z","deadline":"2126-12-01T16:17:07.666Z","not_before":null,"cancel_requested":false,"steps":[{"name":"pay","undoes":null,"done":false,"result":null,"attempts":1,"allowed":3,"in_flight":false,"idempotency_key":"17283b41be54af-0-0","effect":"unknown","lookups":9,"tokens_spent":9,"delays_ms":[22],"last_error":{"at":"2026-12-25T16:17:08.666Z","class":"ambiguous","message":"the attempt timed out"},"turns":0,"kind":"operation","stand_in":false,"earlier_attempts":0,"unknown_failures":0,"refusals":0,"prepaid":0,"in_doubt":true,"key_since":"2026-12-25T16:17:07.666Z","retry_at":"2026-12-25T16:17:08.689Z","inquiry":{"until":"2026-12-25T16:18:11.667Z","next_at":"2026-12-25T16:18:11.667Z","asked":9,"lost":0,"expired":true},"halt":null,"guard":null,"turn":null}],"exit":{"at":"2026-12-25T16:18:11.667Z","status":"escalated","reason":"ambiguous","step":"pay","detail":"no check could tell in time","last_error":{"at":"2026-12-25T16:17:08.666Z","class":"ambiguous","message":"the attempt timed out"},"attempts":1,"delays_ms":[22],"tokens_spent":9,"effect":"unknown","uncompensated":["pay"],"repair":null,"advice":"reconcile"},"changes":[],"history":[{"at":"2026-12-25T16:17:07.666Z","by":"pay","what":"attempt 1"},{"at":"2026-12-25T16:17:08.666Z","by":"pay","what":"ambiguous: the attempt timed out"},{"at":"2026-12-25T16:17:08.666Z","by":"pay","what":"the check could not tell: the ledger is offline"},{"at":"2026-12-25T16:17:11.683Z","by":"pay","what":"the check could not tell: the ledger is offline"},{"at":"2026-12-25T16:17:17.127Z","by":"pay","what":"the check could not tell: the ledger is offline"},{"at":"2026-12-25T16:17:25.995Z","by":"pay","what":"the check could not tell: the ledger is offline"},{"at":"2026-12-25T16:17:33.770Z","by":"pay","what":"the check could not tell: the ledger is offline"},{"at":"2026-12-25T16:17:42.775Z","by":"pay","what":"the check could not tell: the ledger is offline"},{"at":"2026-12-25T16:17:54.675Z","by":"pay","what":"the check could not tell: the ledger is offline"},{"at":"2026-12-25T16:18:04.548Z","by":"pay","what":"the check could not tell: the ledger is offline"},{"at":"2026-12-25T16:18:11.667Z","by":"pay","what":"the check could not tell: the ledger is offline"}],"nonce":6518159435519151,"fencing_token":1798215491667,"lease":null,"halt":{"reason":"ambiguous","then":"escalate","step":"pay","detail":"no check could tell in time"},"outbox":{"notices":[],"failures":0,"retry_at":null}}
\.


--
-- Data for Name: restraint_schema; Type: TABLE DATA; Schema: public; Owner: -
--

COPY public.restraint_schema (version) FROM stdin;
1
\.


--
-- Name: restraint_buckets restraint_buckets_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.restraint_buckets
    ADD CONSTRAINT restraint_buckets_pkey PRIMARY KEY (name);


--
-- Name: restraint_runs restraint_runs_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.restraint_runs
    ADD CONSTRAINT restraint_runs_pkey PRIMARY KEY (id);


--
-- Name: restraint_runs_due; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX restraint_runs_due ON public.restraint_runs USING btree (job, due) WHERE (due IS NOT NULL);


--
-- Name: restraint_runs_listed; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX restraint_runs_listed ON public.restraint_runs USING btree (urgency, updated);


--
-- PostgreSQL database dump complete
--


