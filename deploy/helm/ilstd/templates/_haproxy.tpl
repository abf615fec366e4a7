{{- define "ilstd.haproxy" -}}
{{- $tls := .Values.tls.secretName -}}
{{- $indices := until (int .Values.shards) -}}
{{- /* With defaults, because `helm upgrade --reuse-values` does not bring in new values. */ -}}
{{- $connections := dig "maxConnections" 4096 .Values.proxy | int -}}
{{- $anywhere := dig "ipv6" true .Values.proxy | ternary "[::]:%d v4v6" ":%d" -}}
global
    log stdout format raw local0 notice
    # This counts every frontend. Without room for the probes, a full proxy would be restarted.
    maxconn {{ add $connections 64 }}
    # Streams never end by themselves. Writers that are cut off go on through another proxy.
    hard-stop-after 10s
    # Each writer holds a stream, and at the default of 100 a client's next call would hang.
    tune.h2.max-concurrent-streams 4096
    {{- if $tls }}
    # Finds tls.key beside tls.crt.
    ssl-load-extra-del-ext
    {{- end }}

defaults
    mode http
    log global
    # Clients retry, and know what is safe to repeat.
    retries 0
    timeout connect 5s
    timeout check 6s
    timeout http-request 30s
    timeout http-keep-alive 10m
    # A writer may be idle for hours, and its pings do not count as activity.
    timeout client 24h
    timeout server 24h

resolvers cluster
    parse-resolv-conf
    timeout resolve 1s
    # An outage of DNS is no reason to drop a shard that passes its checks.
    hold timeout 24h
    hold refused 24h
    hold other 24h

frontend health
    bind {{ printf $anywhere 8404 }}
    maxconn 64
    monitor-uri /healthz
    http-request use-service prometheus-exporter if { path /metrics }

frontend grpc
    bind {{ printf $anywhere 50051 }} {{ if $tls }}ssl crt /etc/ilstd/tls/tls.crt alpn h2{{ else }}proto h2{{ end }}
    maxconn {{ $connections }}
    # With such long timeouts, this is what frees the streams of a client that has vanished.
    option clitcpka
    clitcpka-idle 60s
    clitcpka-intvl 10s
    # An answer of the proxy's own has no body, and HAProxy then leaves its type out.
    http-after-response set-header content-type application/grpc if { res.hdr(grpc-status) -m found }
    # A shard with another count then answers UNAVAILABLE, which clients retry, not WRONG_SHARD.
    http-request set-header ilstd-shards {{ .Values.shards }}
    acl about_sessions path_beg /ilstd.
    {{- if gt (len $indices) 1 }}
    http-request return status 200 hdr grpc-status 3 hdr grpc-message "send the session name in the header ilstd-session too" if about_sessions !{ req.hdr(ilstd-session) -m found }
    {{- end }}
    # Health checks and reflection are for any shard that is up.
    {{- range $indices }}
    use_backend shard-{{ . }} if !about_sessions { nbsrv(shard-{{ . }}) gt 0 }
    {{- end }}
    use_backend shard-%[req.hdr(ilstd-session),crc32,mod({{ .Values.shards }})] if { req.hdr(ilstd-session) -m found }
    default_backend shard-0

# One server in each backend: only it has the shard's sessions, so nothing is ever failed over.
{{- range $indices }}
{{- $host := include "ilstd.shardHost" (list $ .) }}
backend shard-{{ . }}
    option httpchk
    # Over TLS, a shard whose certificate the proxy would refuse counts as down.
    http-check connect port 9464 {{ if $tls }}ssl alpn http/1.1 {{ end }}proto h1
    http-check send meth GET uri /healthz
    http-request return status 200 hdr grpc-status 14 hdr grpc-message "shard {{ . }} is down" if { nbsrv(shard-{{ . }}) eq 0 }
    # The proxy answers clients' pings itself, so it must cut the streams of a shard that hangs.
    default-server check inter 2s fastinter 1s downinter 500ms rise 1 fall 3 on-marked-down shutdown-sessions
    server shard {{ $host }}:50051 resolvers cluster init-addr none {{ if $tls }}ssl alpn h2 verify required ca-file /etc/ilstd/tls/ca.crt verifyhost {{ $host }}{{ else }}proto h2{{ end }}
{{ end }}
{{- end }}
