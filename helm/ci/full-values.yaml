# Everything the chart can do: stages apart, autoscaling, secrets, a judge, suites, the API and monitoring.
config:
  kafka:
    brokers: kafka-0.kafka:9093,kafka-1.kafka:9093
    properties:
      security.protocol: SASL_SSL
      sasl.mechanism: SCRAM-SHA-512
      sasl.username: jev
      ssl.ca.location: /etc/jev-secrets/kafka-ca/ca.crt
    properties_from_env:
      sasl.password: KAFKA_PASSWORD
  topics: { prefix: prod.jev, replication_factor: 3 }
  judge:
    base_url: http://vllm:8000/v1
    model: judge
    api_key_env: JUDGE_API_KEY
    daily_tokens: 20000000

suites:
  refund.yaml:
    include: [builtin]
    validators:
      - type: ToolResultStatusValidator
        config: { tool_name: execute_refund, expected_status: SUCCESS }

secretEnv:
  KAFKA_PASSWORD: { name: kafka-user, key: password }
  JUDGE_API_KEY: { name: judge, key: api-key }
secretMounts: [kafka-ca]

workloads:
  - name: intake
    stages: [intake]
    autoscaling: { minReplicas: 2, maxReplicas: 8, lagThreshold: 5000 }
  - name: cases
    stages: [cases, conversations]
    autoscaling: { minReplicas: 2, maxReplicas: 12 }
    api: false
    config: { memory: 1 GiB }
    resources: { requests: { memory: 1280Mi }, limits: { memory: 1536Mi } }
  - name: judge
    stages: [judge]
    replicas: 2
    api: false

api:
  enabled: true
  tokenSecret: { name: jev-api }

serviceMonitor: { enabled: true }
prometheusRule: { enabled: true }
dashboards: { enabled: true }
keda: { authenticationRef: kafka }
