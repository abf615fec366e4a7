# docs/kubernetes.md explains these.

# Servers, each with a volume. To change it, set movingFrom to the old number as well.
shards: 3
# The previous number of shards, while sessions move. Then set it back to 0.
movingFrom: 0
# Sessions that cannot move, to be deleted from their old shards so that the move can finish.
discard: []

# Build it from deploy/docker/Dockerfile, and push it where the cluster can pull it.
image:
  repository: ilstd
  tag: "" # By default, the chart's appVersion.
  pullPolicy: IfNotPresent
imagePullSecrets: []

# Give both secrets, or accept the risk of doing without by setting insecure.
tls:
  secretName: "" # With tls.crt, tls.key and ca.crt.
tokens:
  secretName: "" # With `tokens` and, if wanted, `query-tokens`: one token per line.
insecure: false

clusterDomain: cluster.local

server:
  # A pod's request and limit, in whole Mi or Gi. The server's own limits follow from it.
  memory: 4Gi
  # A pod's request. There is no limit, as throttling would hold up queries.
  cpu: 1
  storage:
    size: 20Gi
    className: "" # By default, the cluster's default class.
  # More options of `ilstd serve`, such as --checkpoint-interval=30. They override the chart's.
  extraArgs: []
  # How long a shard may take to recover its sessions, and to drain and checkpoint them.
  startupSeconds: 900
  terminationGracePeriodSeconds: 120
  podAnnotations: {}
  nodeSelector: {}
  tolerations: []
  affinity: {}

backup:
  # Where every shard backs up to, such as s3://bucket/ilstd. A shard with an empty volume restores
  # from there before it starts.
  url: ""
  intervalSeconds: 300
  keep: 5
  # A secret whose keys become environment variables, such as AWS_ACCESS_KEY_ID.
  secretName: ""
  # For clouds that give pods access to a store by their service account.
  serviceAccountName: ""
  # A ReadWriteMany claim, mounted at /var/backups/ilstd, for a url in that folder.
  claimName: ""

proxy:
  image: haproxy:2.6-alpine # The long-term branch that the tests run.
  replicas: 2
  # Of each replica. Further clients wait to be accepted.
  maxConnections: 4096
  # Listen on IPv6 as well as IPv4. Turn it off on nodes whose kernel has no IPv6.
  ipv6: true
  resources:
    requests: {cpu: 250m, memory: 128Mi}
    limits: {memory: 1Gi}
  podAnnotations: {}
  nodeSelector: {}
  tolerations: []
  affinity: {}

service:
  type: ClusterIP
  port: 50051
  annotations: {}

monitoring:
  # These two need the Prometheus Operator. One copy of the rules covers every release.
  podMonitor: false
  rules: false
  # A ConfigMap with the label grafana_dashboard, for Grafana's sidecar.
  dashboard: false
  # Put on all three, for whatever selects them.
  labels: {}
