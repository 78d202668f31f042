# An OpenTelemetry Collector (contrib, 0.165) that passes agents' spans to Jev through Kafka.
# Do not sample ahead of it by span: Jev needs every span of a trace.
receivers:
  otlp:
    protocols:
      grpc:
        endpoint: ${env:OTLP_GRPC_LISTEN:-localhost:4317}
        max_recv_msg_size_mib: 16
      http:
        endpoint: ${env:OTLP_HTTP_LISTEN:-localhost:4318}

processors:
  memory_limiter:
    check_interval: 1s
    limit_mib: 512

exporters:
  kafka:
    brokers: ["${env:KAFKA_BROKERS:-localhost:9092}"]
    traces:
      topic: ${env:SPANS_TOPIC:-otlp_spans}
      encoding: otlp_proto
    # Some instrumentations send message content as logs. Jev reads them when topics.logs names this topic.
    logs:
      topic: ${env:LOGS_TOPIC:-otlp_logs}
      encoding: otlp_proto
    producer:
      # With the default of 1, a change of leader loses spans.
      required_acks: -1
      # By default a record over 1,000,000 bytes is dropped. This limit applies before compression, and the
      # topic's max.message.bytes after it: raise that too if your spans are large.
      max_message_bytes: 16777216
      compression: zstd
    retry_on_failure:
      max_elapsed_time: 0s
    sending_queue:
      # A full queue makes the agent's exporter wait and retry.
      block_on_overflow: true
      sizer: bytes
      queue_size: 134217728
      batch:
        flush_timeout: 200ms
        min_size: 524288

service:
  pipelines:
    traces:
      receivers: [otlp]
      processors: [memory_limiter]
      exporters: [kafka]
    logs:
      receivers: [otlp]
      processors: [memory_limiter]
      exporters: [kafka]
