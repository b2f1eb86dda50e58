# A whole cluster on one machine: PostgreSQL, Temporal, the server and two workers. See docs/cluster.md.
# Temporal and PostgreSQL are on networks with no way in or out. Only the server's two ports are published, on loopback.
name: countersign

x-countersign: &countersign
  image: countersign
  pull_policy: never
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-worker: &worker
  <<: *countersign
  # Not after a drain, which ends with 0.
  restart: on-failure
  stop_grace_period: 30s
  # Whoever can use the engine's socket is root on its machine.
  group_add: ["${DOCKER_GID:?set it to the group of /var/run/docker.sock}"]
  # The default network is the way out, for profiles with egress and for Azure. Sandboxes have none.
  networks: [default, temporal]
  environment:
    TEMPORAL_ADDRESS: temporal:7233
    COUNTERSIGN_CONFIG: /etc/countersign.toml
  configs: [{ source: countersign, target: /etc/countersign.toml }]
  healthcheck:
    test: [CMD, curl, --fail, --silent, --insecure, "https://localhost:8250/readyz"]
  depends_on:
    serve: { condition: service_healthy }

x-temporal-tools: &temporal-tools
  image: ${TEMPORAL_TOOLS_IMAGE:-temporalio/admin-tools:${TEMPORAL_VERSION:-1.32.1}}
  entrypoint: [sh, -ec]

services:
  postgres:
    image: ${POSTGRES_IMAGE:-postgres:16}
    restart: unless-stopped
    networks: [database]
    volumes: ["postgres:/var/lib/postgresql/data"]
    environment:
      POSTGRES_USER: temporal
      POSTGRES_PASSWORD: &password ${POSTGRES_PASSWORD:?set it to a random one, of letters and digits}
    healthcheck:
      test: [CMD, pg_isready, --host, localhost, --username, temporal]
      interval: 3s
      retries: 40

  schema:
    <<: *temporal-tools
    networks: [database]
    environment: { SQL_PLUGIN: postgres12, SQL_HOST: postgres, SQL_PORT: "5432", SQL_USER: temporal, SQL_PASSWORD: *password }
    command:
      - |
        temporal-sql-tool --database visibility create-database
        for name in temporal visibility; do
          temporal-sql-tool --database $$name setup-schema --version 0.0
          temporal-sql-tool --database $$name update-schema --schema-dir /etc/temporal/schema/postgresql/v12/$$name/versioned
        done
    depends_on:
      postgres: { condition: service_healthy }

  temporal:
    image: ${TEMPORAL_IMAGE:-temporalio/server:${TEMPORAL_VERSION:-1.32.1}}
    restart: unless-stopped
    networks: [database, temporal]
    environment:
      DB: postgres12
      POSTGRES_SEEDS: postgres
      POSTGRES_USER: temporal
      POSTGRES_PWD: *password
      VISIBILITY_DBNAME: visibility
      # This cannot change once there is data.
      NUM_HISTORY_SHARDS: "64"
      BIND_ON_IP: 0.0.0.0
      DYNAMIC_CONFIG_FILE_PATH: /etc/temporal/limits.yaml
    configs: [{ source: temporal, target: /etc/temporal/limits.yaml }]
    depends_on:
      schema: { condition: service_completed_successfully }

  namespace:
    <<: *temporal-tools
    networks: [temporal]
    # Without "passthrough", gRPC also asks for SRV and TXT records, which on an internal network may never come.
    environment: { TEMPORAL_ADDRESS: "passthrough:///temporal:7233" }
    command:
      - |
        for try in $$(seq 60); do
          temporal operator namespace describe --namespace default >/dev/null && exit
          temporal operator namespace create --namespace default --retention 720h || sleep 2
        done
        exit 1
    depends_on: [temporal]

  # Makes the signing key and a certificate for localhost, and shares their public halves.
  keys:
    <<: *countersign
    build: { context: .., dockerfile: deploy/Dockerfile }
    pull_policy: build
    network_mode: none
    volumes: ["serve:/data", "public:/public"]
    entrypoint: [sh, -ec]
    command:
      - |
        countersign key public > /public/next.pem
        mv /public/next.pem /public/public.pem
        [ -f /data/tls.crt ] || openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -days 825 \
          -subj /CN=countersign -addext subjectAltName=DNS:localhost,IP:127.0.0.1 -keyout /data/tls.key -out /data/tls.crt

  serve:
    <<: *countersign
    restart: unless-stopped
    stop_grace_period: 30s
    networks: [default, temporal]
    ports: ["127.0.0.1:8240:8240", "127.0.0.1:7233:7233"]
    volumes: ["serve:/data"]
    environment:
      COUNTERSIGN_CA: /data/tls.crt
      COUNTERSIGN_CONFIG: /etc/countersign.toml
    configs: [{ source: countersign, target: /etc/countersign.toml }]
    command: serve --temporal-address temporal:7233 --listen 0.0.0.0:8240 --temporal-listen 0.0.0.0:7233 --tls-cert /data/tls.crt --tls-key /data/tls.key
    healthcheck:
      test: [CMD, curl, --fail, --silent, --cacert, /data/tls.crt, "https://localhost:8240/readyz"]
      interval: 5s
      start_period: 90s
    depends_on:
      keys: { condition: service_completed_successfully }
      namespace: { condition: service_completed_successfully }

  worker-1:
    <<: *worker
    hostname: worker-1
    command: worker --keys /public/public.pem --listen 0.0.0.0:8250 --advertise worker-1
    volumes: ["worker-1:/data", "public:/public:ro", "/var/run/docker.sock:/var/run/docker.sock"]

  worker-2:
    <<: *worker
    hostname: worker-2
    command: worker --keys /public/public.pem --listen 0.0.0.0:8250 --advertise worker-2
    volumes: ["worker-2:/data", "public:/public:ro", "/var/run/docker.sock:/var/run/docker.sock"]

configs:
  countersign: { file: countersign.toml }
  temporal: { file: temporal-limits.yaml }

networks:
  default:
  database: { internal: true }
  temporal: { internal: true }

volumes:
  postgres:
  serve:
  public:
  worker-1:
  worker-2:
