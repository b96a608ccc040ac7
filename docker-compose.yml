# A cluster on one host, for a trial. See docs/deployment.md.
#
#   deploy/compose/secrets.sh
#   docker compose --profile demo up --detach
name: afterward

x-afterward: &afterward
  image: afterward:local # built by `migrate`
  pull_policy: never
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  environment: &environment
    AFTERWARD_KAFKA_SERVERS: kafka:9092
    AFTERWARD_REDIS_URL: redis://:${REDIS_PASSWORD:?run deploy/compose/secrets.sh}@redis:6379/0
    AFTERWARD_DATABASE_URL: postgresql://afterward:${POSTGRES_PASSWORD:?run deploy/compose/secrets.sh}@postgres:5432/afterward
    AFTERWARD_MODELS: /models
    AFTERWARD_SITE: /etc/afterward/${SITE:-site.toml}
    AFTERWARD_RUNTIME: ${RUNTIME:-native}
  volumes:
    - models:/models:ro
    - &site ./deploy/compose/site:/etc/afterward:ro
  depends_on: &migrated
    migrate: { condition: service_completed_successfully }

x-service: &service
  <<: *afterward
  restart: unless-stopped
  stop_grace_period: 40s
  healthcheck:
    test: [CMD, python, -c, "import http.client as h; c = h.HTTPConnection('127.0.0.1', 8750); c.request('GET', '/readyz'); exit(c.getresponse().status != 200)"]
    interval: 15s
    timeout: 5s
    start_period: 2m

services:
  kafka:
    image: apache/kafka:4.4.0
    restart: unless-stopped
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: PLAINTEXT://kafka:9092,CONTROLLER://localhost:9093
      KAFKA_ADVERTISED_LISTENERS: PLAINTEXT://kafka:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
      # With one broker, flush every message so that a power failure loses no acknowledged event.
      KAFKA_LOG_FLUSH_INTERVAL_MESSAGES: 1
    volumes: ["kafka:/var/lib/kafka/data"]

  redis:
    image: redis:7.2-alpine
    restart: unless-stopped
    command: [redis-server, --dir, /data, --appendonly, "yes", --maxmemory-policy, noeviction, --requirepass, "${REDIS_PASSWORD:?run deploy/compose/secrets.sh}"]
    volumes: ["redis:/data"]

  postgres:
    image: postgres:15-bookworm
    restart: unless-stopped
    environment:
      POSTGRES_USER: afterward
      POSTGRES_DB: afterward
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?run deploy/compose/secrets.sh}
    volumes: ["postgres:/var/lib/postgresql/data"]

  migrate:
    <<: *afterward
    build: .
    pull_policy: build
    command: [migrate]
    depends_on: [kafka, redis, postgres]

  gateway:
    <<: *service
    command: [serve, gateway]
    environment:
      <<: *environment
      AFTERWARD_TOKEN: ${INGEST_TOKEN:?run deploy/compose/secrets.sh}
      # The MLLP listener is off until MLLP_ALLOW lists its senders.
      AFTERWARD_MLLP_PORT: ${MLLP_ALLOW:+2575}
      AFTERWARD_MLLP_ALLOW: ${MLLP_ALLOW:-}
    ports: ["127.0.0.1:8751:8750", "${MLLP_ADDRESS:-127.0.0.1}:${MLLP_ALLOW:+2575}:2575"]

  features:
    <<: *service
    command: [serve, features]

  scoring:
    <<: *service
    command: [serve, scoring]

  alerting:
    <<: *service
    command: [serve, alerting]
    ports: ["127.0.0.1:8752:8080"] # HAPI's, which shares this container's network

  worklist:
    <<: *service
    command: [serve, worklist]
    environment:
      <<: *environment
      AFTERWARD_WORKLIST_TOKEN: ${WORKLIST_TOKEN:?run deploy/compose/secrets.sh}
    ports: ["127.0.0.1:8750:8750"]

  # For any other command: docker compose run --rm tools doctor
  tools: &tools
    <<: *afterward
    profiles: [tools]
    volumes: ["models:/models", *site]
    depends_on: [] # so that the doctor runs when a server, and with it `migrate`, fails

  demo:
    <<: *tools
    depends_on: *migrated
    profiles: [demo]
    command: [seed]

  hapi:
    image: hapiproject/hapi:v8.12.0-2
    profiles: [hapi]
    restart: unless-stopped
    # Write-back allows plain HTTP only to localhost.
    network_mode: service:alerting
    depends_on:
      alerting: { condition: service_started, restart: true }

  prometheus:
    image: prom/prometheus:v3.5.0
    profiles: [monitoring]
    restart: unless-stopped
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./deploy/compose/prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ./deploy/helm/afterward/files/alerts.yml:/etc/prometheus/alerts.yml:ro
      - prometheus:/prometheus

  grafana:
    image: grafana/grafana:12.1.0
    profiles: [monitoring]
    restart: unless-stopped
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?run deploy/compose/secrets.sh}
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/afterward.json
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./deploy/compose/grafana/datasources:/etc/grafana/provisioning/datasources:ro
      - ./deploy/compose/grafana/dashboards:/etc/grafana/provisioning/dashboards:ro
      - ./deploy/helm/afterward/files/dashboard.json:/etc/grafana/dashboards/afterward.json:ro

volumes: { kafka: {}, redis: {}, postgres: {}, models: {}, prometheus: {} }
