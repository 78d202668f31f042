apiVersion: v2
name: jev
description: A production evaluator for AI agents. OpenTelemetry spans in, verdicts out.
type: application
version: 0.1.0
appVersion: "0.1.0"
kubeVersion: ">=1.27.0-0"
keywords: [agents, evaluation, opentelemetry, kafka]
