{{/* Short enough for the suffixes that Kubernetes adds to a StatefulSet's and a Job's name. */}}
{{- define "ilstd.name" -}}
{{- $name := contains "ilstd" .Release.Name | ternary .Release.Name (printf "%s-ilstd" .Release.Name) -}}
{{- if gt (len $name) 45 }}{{ fail (printf "the name %s is longer than 45 characters" $name) }}{{ end -}}
{{- $name -}}
{{- end }}

{{/* Takes the root context and a component. */}}
{{- define "ilstd.selector" -}}
app.kubernetes.io/name: ilstd
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "ilstd.labels" -}}
{{ include "ilstd.selector" . }}
app.kubernetes.io/version: {{ (first .).Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ (first .).Release.Service }}
{{- end }}

{{/* Shards that are being retired run until their sessions have left. */}}
{{- define "ilstd.pods" -}}
{{ max .Values.shards .Values.movingFrom }}
{{- end }}

{{/* Takes the root context and an index. In full, because HAProxy uses no search domains. */}}
{{- define "ilstd.shardHost" -}}
{{- $root := first . }}{{ $name := include "ilstd.name" $root -}}
{{ $name }}-{{ last . }}.{{ $name }}-shards.{{ $root.Release.Namespace }}.svc.{{ $root.Values.clusterDomain }}
{{- end }}

{{/* A Job cannot be changed, so each revision has its own. */}}
{{- define "ilstd.jobName" -}}
{{ include "ilstd.name" . }}-reshard-{{ .Release.Revision }}
{{- end }}

{{/* MiB for sessions: half of what the process leaves, as checkpoints and growth take copies. */}}
{{- define "ilstd.sessionsMiB" -}}
{{- $given := .Values.server.memory -}}
{{- $pod := mul (regexFind "[0-9]+" $given) (hasSuffix "Gi" $given | ternary 1024 1) -}}
{{- if lt $pod 1024 }}{{ fail "server.memory must be at least 1Gi" }}{{ end -}}
{{ div (sub $pod 512) 2 }}
{{- end }}

{{/* Not empty if Prometheus gets a token, which never travels without TLS. */}}
{{- define "ilstd.scrapesWithToken" -}}
{{ if and .Values.monitoring.podMonitor .Values.tokens.secretName .Values.tls.secretName }}yes{{ end }}
{{- end }}

{{- define "ilstd.image" -}}
image: "{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{- end }}

{{/* What all pods share. Takes the root context and the values of `server` or `proxy`. */}}
{{- define "ilstd.pod" -}}
automountServiceAccountToken: false
enableServiceLinks: false # They would set variables named ILSTD_*, which the server reads.
securityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
{{- with (first .).Values.imagePullSecrets }}
imagePullSecrets: {{ toJson . }}
{{- end }}
{{- range $key, $value := pick (last .) "nodeSelector" "tolerations" "affinity" }}
{{- if $value }}
{{ $key }}: {{ toJson $value }}
{{- end }}
{{- end }}
{{- end }}

{{- define "ilstd.containerSecurity" -}}
securityContext:
  readOnlyRootFilesystem: true
  allowPrivilegeEscalation: false
  capabilities: {drop: [ALL]}
{{- end }}

{{/* What a server shares with the restore that runs before it. */}}
{{- define "ilstd.shardContainer" -}}
{{- $backup := .Values.backup | default dict -}}
{{ include "ilstd.image" . }}
{{ include "ilstd.containerSecurity" . }}
env:
  - name: POD_INDEX
    valueFrom:
      fieldRef:
        fieldPath: metadata.labels['apps.kubernetes.io/pod-index']
{{- with $backup.secretName }}
envFrom:
  - secretRef: {name: {{ quote . }}}
{{- end }}
resources:
  requests: {cpu: {{ quote .Values.server.cpu }}, memory: {{ .Values.server.memory }}}
  limits: {memory: {{ .Values.server.memory }}}
volumeMounts:
  - {name: data, mountPath: /var/lib/ilstd}
  - {name: tmp, mountPath: /tmp}
  {{- if .Values.tls.secretName }}
  - {name: tls, mountPath: /etc/ilstd/tls, readOnly: true}
  {{- end }}
  {{- if .Values.tokens.secretName }}
  - {name: tokens, mountPath: /etc/ilstd/tokens, readOnly: true}
  {{- end }}
  {{- if include "ilstd.scrapesWithToken" . }}
  - {name: scrape, mountPath: /etc/ilstd/scrape, readOnly: true}
  {{- end }}
  {{- if $backup.claimName }}
  - {name: backups, mountPath: /var/backups/ilstd}
  {{- end }}
{{- end }}
