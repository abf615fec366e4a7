{{- /* Refuses values that would expose the servers, or strand sessions. Renders nothing. */ -}}
{{- if not (or .Values.insecure (and .Values.tls.secretName .Values.tokens.secretName)) }}
  {{- fail "set tls.secretName and tokens.secretName, or accept the risk with insecure=true" }}
{{- end }}

{{- $backup := .Values.backup | default dict }}
{{- $url := $backup.url | default "" | trimPrefix "file://" }}
{{- if and $url (not (contains "://" $url)) (not (and $backup.claimName (hasPrefix "/var/backups/ilstd" $url))) }}
  {{- fail "a folder as backup.url must be in /var/backups/ilstd, with backup.claimName set" }}
{{- end }}

{{- $shards := int .Values.shards }}
{{- $from := int .Values.movingFrom }}
{{- if eq $shards $from }}
  {{- fail "movingFrom is the previous number of shards, so it must differ from shards" }}
{{- end }}
{{- if and .Values.discard (not $from) }}
  {{- fail "empty discard with --set-json 'discard=[]', or the next move would delete those names" }}
{{- end }}

{{- /* `lookup` finds nothing at a first install, or under a plain `helm template`. */ -}}
{{- $running := lookup "apps/v1" "StatefulSet" .Release.Namespace (include "ilstd.name" .) }}
{{- with dig "metadata" "annotations" dict $running }}
  {{- $oldShards := get . "ilstd/shards" | int }}
  {{- $oldFrom := get . "ilstd/moving-from" | int }}
  {{- if and $oldShards (ne $shards $oldShards) (ne $from $oldShards) }}
    {{- fail (printf "%d shards are running: to change that, also set movingFrom=%d" $oldShards $oldShards) }}
  {{- end }}
  {{- $reversed := and (eq $shards $oldFrom) (eq $from $oldShards) }}
  {{- if and $oldFrom (not $reversed) (or (ne $shards $oldShards) (ne $from $oldFrom)) }}
    {{- $job := lookup "batch/v1" "Job" $.Release.Namespace (get . "ilstd/reshard-job") }}
    {{- if not (dig "status" "succeeded" 0 $job) }}
      {{- fail (printf "the move has not finished: keep shards=%d and movingFrom=%d until its Job succeeds" $oldShards $oldFrom) }}
    {{- end }}
  {{- end }}
{{- end }}
