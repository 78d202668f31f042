# Jev in the Compose stack. Put suites in this folder and list them under `suites`.
kafka: { brokers: "kafka:19092" }
topics: { input: otlp_spans, logs: otlp_logs }
metrics: { listen: "0.0.0.0:9464" }
http: { listen: "0.0.0.0:4318", token_env: JEV_API_TOKEN }
# judge: { base_url: "https://api.openai.com/v1", model: your-model, api_key_env: JUDGE_API_KEY }
