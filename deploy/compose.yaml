# Kafka, the Collector, Jev, Prometheus and Grafana on one machine, with every port on loopback.
#   export JEV_API_TOKEN=$(openssl rand -hex 32)
#   docker compose -f deploy/compose.yaml up --build
name: jev

services:
  kafka:
    image: apache/kafka:4.1.0
    ports: ["127.0.0.1:9092:9092"]
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: INTERNAL://:19092,HOST://:9092,CONTROLLER://:9093
      KAFKA_ADVERTISED_LISTENERS: INTERNAL://kafka:19092,HOST://localhost:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: INTERNAL:PLAINTEXT,HOST:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: INTERNAL
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
      KAFKA_LOG_DIRS: /var/lib/kafka/data
    volumes: ["kafka:/var/lib/kafka/data"]
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-topics.sh, --bootstrap-server, "localhost:9092", --list]
      interval: 10s
      timeout: 15s
      retries: 12

  # The input topics are yours: Jev creates only its own.
  topics:
    image: apache/kafka:4.1.0
    depends_on:
      kafka: { condition: service_healthy }
    command:
      - sh
      - -ec
      - >-
        for topic in otlp_spans otlp_logs; do
        /opt/kafka/bin/kafka-topics.sh --bootstrap-server kafka:19092 --create --if-not-exists
        --topic $$topic --partitions 4 --config max.message.bytes=16777216;
        done

  collector:
    image: otel/opentelemetry-collector-contrib:0.165.0
    depends_on:
      topics: { condition: service_completed_successfully }
    ports: ["127.0.0.1:4317:4317", "127.0.0.1:4318:4318"]
    environment:
      KAFKA_BROKERS: kafka:19092
      OTLP_GRPC_LISTEN: 0.0.0.0:4317
      OTLP_HTTP_LISTEN: 0.0.0.0:4318
    volumes: ["./collector/config.yaml:/etc/otelcol-contrib/config.yaml:ro"]

  jev:
    build: { context: .., dockerfile: deploy/Dockerfile }
    depends_on:
      topics: { condition: service_completed_successfully }
    ports: ["127.0.0.1:8080:4318"]
    environment:
      JEV_CONFIG: /etc/jev/jev.yaml
      JEV_API_TOKEN: ${JEV_API_TOKEN:?set it to a secret of your choice, which opens the page and the API}
      JUDGE_API_KEY: ${JUDGE_API_KEY:-}
    volumes: ["./jev:/etc/jev:ro", "jev:/var/lib/jev"]
    read_only: true
    tmpfs: [/tmp]
    restart: unless-stopped
    stop_grace_period: 30s

  prometheus:
    image: prom/prometheus:v3.5.0
    ports: ["127.0.0.1:9090:9090"]
    volumes: ["./prometheus:/etc/prometheus:ro"]

  grafana:
    image: grafana/grafana:12.1.0
    ports: ["127.0.0.1:3000:3000"]
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/jev-agents.json
    volumes:
      - ./grafana/datasource.yaml:/etc/grafana/provisioning/datasources/jev.yaml:ro
      - ./grafana/provider.yaml:/etc/grafana/provisioning/dashboards/jev.yaml:ro
      - ./grafana/dashboards:/etc/grafana/dashboards:ro

volumes:
  kafka:
  jev:
