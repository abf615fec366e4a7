# One watched server. Add `--profile load` for an hour of simulated agents.
name: ilstd

x-ilstd: &ilstd
  image: ilstd:1.2.0
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

# Set these where Compose runs, to back up to an object store in place of the volume `backups`.
x-backup: &backup
  ILSTD_BACKUP_TO: ${ILSTD_BACKUP_TO:-/var/backups/ilstd}
  AWS_ACCESS_KEY_ID:
  AWS_SECRET_ACCESS_KEY:
  AWS_SESSION_TOKEN:
  AWS_DEFAULT_REGION:
  AWS_ENDPOINT_URL:

services:
  # Refills the volume `ilstd` from the backups, if it is empty.
  restore:
    <<: *ilstd
    pull_policy: never
    command: [restore, --if-needed]
    environment: *backup
    volumes: &volumes ["ilstd:/var/lib/ilstd", "backups:/var/backups/ilstd"]
    healthcheck:
      disable: true

  ilstd:
    <<: *ilstd
    build:
      context: ../..
      dockerfile: deploy/docker/Dockerfile
    depends_on:
      restore:
        condition: service_completed_successfully
    environment:
      <<: *backup
      ILSTD_INSECURE: "true" # No TLS and no tokens, so the ports are published on loopback only.
      # Change these three together: docs/operations.md has the rule.
      ILSTD_MAX_MEMORY: 1792MiB
      ILSTD_MAX_SESSION_MEMORY: 896MiB
    mem_limit: 4g
    ports: ["127.0.0.1:50051:50051", "127.0.0.1:9464:9464"]
    volumes: *volumes
    stop_grace_period: 2m
    restart: unless-stopped

  load:
    <<: *ilstd
    profiles: [load]
    pull_policy: never
    command: [simulate, mountain-car, --server=ilstd:50051, --rate=20000, --seconds=3600]
    healthcheck:
      disable: true
    depends_on:
      ilstd:
        condition: service_healthy

  prometheus:
    image: prom/prometheus:v3.5.0
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ../helm/ilstd/files/alerts.yml:/etc/prometheus/alerts.yml:ro
      - prometheus:/prometheus
    restart: unless-stopped

  grafana:
    image: grafana/grafana:12.3.1
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true" # To view. There is no account, so no default password.
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/ilstd.json
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./grafana-datasource.yml:/etc/grafana/provisioning/datasources/ilstd.yml:ro
      - ./grafana-dashboards.yml:/etc/grafana/provisioning/dashboards/ilstd.yml:ro
      - ../helm/ilstd/files/dashboard.json:/etc/grafana/dashboards/ilstd.json:ro
    depends_on: [prometheus]
    restart: unless-stopped

volumes:
  ilstd:
  backups:
  prometheus:
