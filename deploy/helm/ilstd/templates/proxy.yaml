{{- $name := include "ilstd.name" . }}
{{- $proxy := .Values.proxy }}
{{- $config := include "ilstd.haproxy" . }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}-proxy
  labels: {{- include "ilstd.labels" (list . "proxy") | nindent 4 }}
data:
  haproxy.cfg: |
    {{- $config | nindent 4 }}
  proxy.sh: |
    {{- .Files.Get "files/proxy.sh" | nindent 4 }}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  labels: {{- include "ilstd.labels" (list . "proxy") | nindent 4 }}
  {{- with .Values.service.annotations }}
  annotations: {{ toJson . }}
  {{- end }}
spec:
  type: {{ .Values.service.type }}
  {{- if dig "ipv6" true $proxy }}
  ipFamilyPolicy: PreferDualStack
  {{- end }}
  selector: {{- include "ilstd.selector" (list . "proxy") | nindent 4 }}
  ports:
    - {name: grpc, port: {{ .Values.service.port }}, targetPort: grpc}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}-proxy
  labels: {{- include "ilstd.labels" (list . "proxy") | nindent 4 }}
spec:
  replicas: {{ $proxy.replicas }}
  selector:
    matchLabels: {{- include "ilstd.selector" (list . "proxy") | nindent 6 }}
  template:
    metadata:
      labels: {{- include "ilstd.labels" (list . "proxy") | nindent 8 }}
      # The checksum replaces the pods when the configuration changes.
      annotations: {{ merge (dict "checksum/config" (sha256sum $config)) $proxy.podAnnotations | toJson }}
    spec:
      {{- include "ilstd.pod" (list . $proxy) | nindent 6 }}
      containers:
        - name: haproxy
          image: {{ quote $proxy.image }}
          {{- include "ilstd.containerSecurity" . | nindent 10 }}
          {{- if .Values.tls.secretName }}
          command: [sh, /etc/ilstd/proxy/proxy.sh, /etc/ilstd/proxy/haproxy.cfg, /etc/ilstd/tls]
          {{- else }}
          command: [haproxy, -W, -db, -f, /etc/ilstd/proxy/haproxy.cfg]
          {{- end }}
          ports:
            - {name: grpc, containerPort: 50051}
            - {name: health, containerPort: 8404}
          readinessProbe:
            httpGet: {path: /healthz, port: health}
            initialDelaySeconds: 2
            periodSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: health}
            timeoutSeconds: 5
          resources: {{ toJson $proxy.resources }}
          volumeMounts:
            - {name: config, mountPath: /etc/ilstd/proxy, readOnly: true}
            {{- if .Values.tls.secretName }}
            - {name: tls, mountPath: /etc/ilstd/tls, readOnly: true}
            {{- end }}
      volumes:
        - {name: config, configMap: {name: {{ $name }}-proxy}}
        {{- with .Values.tls.secretName }}
        - {name: tls, secret: {secretName: {{ quote . }}}}
        {{- end }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ $name }}-proxy
  labels: {{- include "ilstd.labels" (list . "proxy") | nindent 4 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- include "ilstd.selector" (list . "proxy") | nindent 6 }}
