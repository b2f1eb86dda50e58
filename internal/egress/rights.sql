-- Gives one way in which the session's role could change the database, or no row. It covers every role that it could switch to.
SET LOCAL search_path = pg_catalog, pg_temp;
SET LOCAL jit = off;
WITH roles AS (SELECT * FROM pg_roles WHERE pg_has_role(session_user, oid, 'MEMBER')),
schemas AS (SELECT * FROM pg_namespace WHERE nspname !~ '^pg_(toast_)?temp_')
SELECT 'is a superuser, or can create roles, databases or replication slots' FROM roles WHERE rolsuper OR rolcreaterole OR rolcreatedb OR rolreplication
UNION ALL SELECT 'is a member of ' || rolname FROM roles
	WHERE rolname IN ('pg_write_all_data', 'pg_write_server_files', 'pg_execute_server_program', 'pg_signal_backend', 'pg_maintain')
UNION ALL SELECT 'can create schemas' FROM roles WHERE has_database_privilege(roles.oid, current_database(), 'CREATE')
UNION ALL SELECT 'can create objects in the schema ' || nspname FROM roles, schemas WHERE has_schema_privilege(roles.oid, schemas.oid, 'CREATE')
UNION ALL SELECT 'can change ' || nspname || '.' || relname FROM roles, pg_class c JOIN schemas ON schemas.oid = relnamespace
	WHERE (nspname, relname) <> ('pg_catalog', 'pg_settings') AND (relowner = roles.oid OR CASE
		WHEN relkind = 'S' THEN has_sequence_privilege(roles.oid, c.oid, 'USAGE, UPDATE')
		WHEN relkind IN ('r', 'p', 'v', 'm', 'f') THEN has_table_privilege(roles.oid, c.oid, 'DELETE, TRUNCATE, TRIGGER') OR has_any_column_privilege(roles.oid, c.oid, 'INSERT, UPDATE')
	END)
UNION ALL SELECT 'can run ' || nspname || '.' || proname || ', which has its owner''s rights' FROM roles, pg_proc p JOIN schemas ON schemas.oid = pronamespace
	WHERE prosecdef AND prorettype NOT IN ('trigger'::regtype, 'event_trigger'::regtype)
	AND has_function_privilege(roles.oid, p.oid, 'EXECUTE') AND has_schema_privilege(roles.oid, schemas.oid, 'USAGE')
UNION ALL SELECT 'owns objects in ' || classid::regclass FROM roles JOIN pg_shdepend ON refobjid = roles.oid
	WHERE deptype = 'o' AND classid <> 'pg_class'::regclass
LIMIT 1
