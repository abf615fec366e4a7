{{- $name := include "ilstd.name" . }}
{{- $labels := merge (dict) .Values.monitoring.labels (include "ilstd.labels" (list . "monitoring") | fromYaml) }}
{{- if .Values.monitoring.podMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ $name }}
  labels: {{ toJson $labels }}
spec:
  selector:
    matchLabels: {{- include "ilstd.selector" (list . "shard") | nindent 6 }}
  podMetricsEndpoints:
    - port: metrics
      interval: 15s
      {{- with .Values.tls.secretName }}
      scheme: https
      tlsConfig:
        ca: {secret: {name: {{ quote . }}, key: ca.crt}}
        serverName: {{ include "ilstd.shardHost" (list $ 0) }}
      {{- end }}
      {{- if include "ilstd.scrapesWithToken" . }}
      authorization: # Without a token there would be no series by session.
        credentials: {name: {{ $name }}-scrape, key: token}
      {{- end }}
      relabelings: # The labels that the alerts and the dashboard go by.
        - {action: replace, targetLabel: job, replacement: ilstd}
        - {action: replace, targetLabel: release, replacement: {{ quote .Release.Name }}}
        - action: replace
          targetLabel: instance # Not the pod's address, which changes at every restart.
          sourceLabels: [__meta_kubernetes_namespace, __meta_kubernetes_pod_name]
          separator: /
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ $name }}-proxy
  labels: {{ toJson $labels }}
spec:
  selector:
    matchLabels: {{- include "ilstd.selector" (list . "proxy") | nindent 6 }}
  podMetricsEndpoints:
    - port: health
      interval: 15s
      relabelings:
        - {action: replace, targetLabel: job, replacement: ilstd-proxy}
        - {action: replace, targetLabel: release, replacement: {{ quote .Release.Name }}}
{{- if include "ilstd.scrapesWithToken" . }}
{{- $existing := lookup "v1" "Secret" .Release.Namespace (printf "%s-scrape" $name) }}
---
# A query token for Prometheus alone. If it is made anew, the shards take it up by themselves.
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}-scrape
  labels: {{ toJson $labels }}
data:
  token: {{ dig "data" "token" (randAlphaNum 48 | b64enc) $existing }}
{{- end }}
{{- end }}
{{- if .Values.monitoring.rules }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ $name }}
  labels: {{ toJson $labels }}
spec: {{- .Files.Get "files/alerts.yml" | nindent 2 }}
{{- end }}
{{- if .Values.monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}-dashboard
  labels: {{ merge (dict) $labels (dict "grafana_dashboard" "1") | toJson }}
data:
  ilstd.json: |
    {{- .Files.Get "files/dashboard.json" | nindent 4 }}
{{- end }}
