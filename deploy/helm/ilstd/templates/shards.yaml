{{- $name := include "ilstd.name" . }}
{{- $server := .Values.server }}
{{- $backup := .Values.backup | default dict }}{{/* Absent after --reuse-values from 1.0.0. */}}
{{- $memory := include "ilstd.sessionsMiB" . }}
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}-shards
  labels: {{- include "ilstd.labels" (list . "shard") | nindent 4 }}
spec:
  clusterIP: None
  # The proxy checks health itself, and so need not wait for DNS once a shard is ready.
  publishNotReadyAddresses: true
  selector: {{- include "ilstd.selector" (list . "shard") | nindent 4 }}
  ports:
    - {name: grpc, port: 50051}
    - {name: metrics, port: 9464}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ $name }}
  labels: {{- include "ilstd.labels" (list . "shard") | nindent 4 }}
  annotations: # For the next upgrade's checks.
    ilstd/shards: {{ .Values.shards | quote }}
    ilstd/moving-from: {{ .Values.movingFrom | quote }}
    {{- if .Values.movingFrom }}
    ilstd/reshard-job: {{ include "ilstd.jobName" . }}
    {{- end }}
spec:
  serviceName: {{ $name }}-shards
  replicas: {{ include "ilstd.pods" . }}
  podManagementPolicy: Parallel
  selector:
    matchLabels: {{- include "ilstd.selector" (list . "shard") | nindent 6 }}
  template:
    metadata:
      labels: {{- include "ilstd.labels" (list . "shard") | nindent 8 }}
      {{- with $server.podAnnotations }}
      annotations: {{ toJson . }}
      {{- end }}
    spec:
      {{- include "ilstd.pod" (list . $server) | nindent 6 }}
      terminationGracePeriodSeconds: {{ $server.terminationGracePeriodSeconds }}
      {{- with $backup.serviceAccountName }}
      serviceAccountName: {{ quote . }}
      {{- end }}
      {{- if $backup.url }}
      initContainers:
        - name: restore
          {{- include "ilstd.shardContainer" . | nindent 10 }}
          args: [restore, {{ quote $backup.url }}, --shard=$(POD_INDEX), --if-needed]
      {{- end }}
      containers:
        - name: ilstd
          {{- include "ilstd.shardContainer" . | nindent 10 }}
          args:
            - serve
            - --shard=$(POD_INDEX)/{{ .Values.shards }}
            {{- with .Values.movingFrom }}
            - --moving-from={{ . }}
            {{- end }}
            - --max-memory={{ $memory }}MiB
            - --max-session-memory={{ div $memory 2 }}MiB
            {{- if .Values.tls.secretName }}
            - --tls-cert=/etc/ilstd/tls/tls.crt
            - --tls-key=/etc/ilstd/tls/tls.key
            {{- end }}
            {{- if .Values.tokens.secretName }}
            - --token-dir=/etc/ilstd/tokens
            {{- end }}
            {{- if include "ilstd.scrapesWithToken" . }}
            - --query-token-file=/etc/ilstd/scrape/token
            {{- end }}
            {{- with $backup.url }}
            - {{ printf "--backup-to=%s" . | quote }}
            - --backup-interval={{ $backup.intervalSeconds | default 300 }}
            - --backup-keep={{ $backup.keep | default 5 }}
            {{- end }}
            {{- if .Values.insecure }}
            - --insecure
            {{- end }}
            {{- range $server.extraArgs }}
            - {{ quote . }}
            {{- end }}
          ports:
            - {name: grpc, containerPort: 50051}
            - {name: metrics, containerPort: 9464}
          # Over HTTP, since the gRPC port may have TLS, and accepts connections before it serves.
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 6
            failureThreshold: {{ div $server.startupSeconds 2 }}
          readinessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 6
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 15
            timeoutSeconds: 6
            failureThreshold: 8
      volumes:
        - {name: tmp, emptyDir: {}}
        {{- with .Values.tls.secretName }}
        - {name: tls, secret: {secretName: {{ quote . }}}}
        {{- end }}
        {{- with .Values.tokens.secretName }}
        - {name: tokens, secret: {secretName: {{ quote . }}}}
        {{- end }}
        {{- if include "ilstd.scrapesWithToken" . }}
        - {name: scrape, secret: {secretName: {{ $name }}-scrape}}
        {{- end }}
        {{- with $backup.claimName }}
        - {name: backups, persistentVolumeClaim: {claimName: {{ quote . }}}}
        {{- end }}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        {{- with $server.storage.className }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests: {storage: {{ quote $server.storage.size }}}
