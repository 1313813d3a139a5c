# One server with PostgreSQL and Prometheus, published on loopback. See docs/guides/deploy.md.
name: matinee

x-store: &store
  MATINEE_STORE: postgresql://matinee@postgres/matinee
  PGPASSWORD: ${POSTGRES_PASSWORD:?choose a password for the database}

x-after-postgres: &after-postgres
  postgres:
    condition: service_healthy

services:
  matinee:
    build: { context: .., dockerfile: deploy/Dockerfile, target: cpu }
    restart: unless-stopped
    depends_on: *after-postgres
    environment:
      <<: *store
      MATINEE_ALLOWED_HOSTS: matinee
      MATINEE_API_KEYS: /run/secrets/api-keys
      MATINEE_METRICS_PORT: 9090
      MATINEE_WORKERS: ${WORKERS:-1}
    secrets: [api-keys]
    volumes: ["models:/models"]
    ports: ["127.0.0.1:50051:50051", "127.0.0.1:8080:8080"]
    stop_grace_period: 30s

  # docker compose run --rm train /data/ratings.csv
  train:
    profiles: [train]
    build: { context: .., dockerfile: deploy/Dockerfile, target: train }
    depends_on: *after-postgres
    environment: *store
    entrypoint: [matinee, train, --out, /models]
    volumes: ["models:/models", "${DATA:-./data}:/data:ro"]

  postgres:
    image: postgres:19
    restart: unless-stopped
    environment:
      POSTGRES_USER: matinee
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?choose a password for the database}
    volumes: ["feedback:/var/lib/postgresql"]
    healthcheck:
      # By TCP, which is disabled while the database is initialized.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=matinee]
      interval: 2s
      retries: 30

  prometheus:
    image: prom/prometheus:v3.16.0
    restart: unless-stopped
    volumes:
      - ./prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ./alerts.yml:/etc/prometheus/alerts.yml:ro
      - metrics:/prometheus
    ports: ["127.0.0.1:9090:9090"]

secrets:
  api-keys:
    environment: API_KEYS

volumes:
  feedback:
  metrics:
  models:
