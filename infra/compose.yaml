# A whole cluster on one machine, published on loopback only. It has no default passwords:
#   for name in RAY_AUTH_TOKEN POSTGRES_PASSWORD AWS_ACCESS_KEY_ID AWS_SECRET_ACCESS_KEY DUOSCOPE_API_KEY; do
#     echo "$name=$(openssl rand -hex 24)"; done > infra/.env
#   docker compose -f infra/compose.yaml up --build --detach
name: duoscope

x-image: &image
  image: duoscope
  build: {context: .., dockerfile: infra/Dockerfile}
  init: true
  restart: unless-stopped

x-s3: &s3
  AWS_ACCESS_KEY_ID: ${AWS_ACCESS_KEY_ID:?see the top of compose.yaml}
  AWS_SECRET_ACCESS_KEY: ${AWS_SECRET_ACCESS_KEY:?see the top of compose.yaml}
  AWS_ENDPOINT_URL: http://objects:8333

x-node: &node
  <<: *image
  shm_size: 4gb
  environment:
    <<: *s3
    RAY_AUTH_TOKEN: ${RAY_AUTH_TOKEN:?see the top of compose.yaml}
    DUOSCOPE_API_KEY: ${DUOSCOPE_API_KEY:?see the top of compose.yaml}
    DUOSCOPE_STORAGE: s3://duoscope/storage
    MLFLOW_TRACKING_URI: http://mlflow:5000

services:
  head:
    <<: *node
    command: ray start --head --block --num-cpus 0 --port 6379 --dashboard-host 0.0.0.0 --disable-usage-stats
    ports: ["127.0.0.1:8265:8265", "127.0.0.1:8000:8000"]
    healthcheck:
      test: wget -qO- http://127.0.0.1:8265/api/gcs_healthz
      interval: 5s
      retries: 24
    depends_on:
      mlflow: {condition: service_healthy}

  worker:
    <<: *node
    command: ray start --block --address head:6379 --num-cpus ${WORKER_CPUS:-2}
    deploy:
      replicas: ${WORKERS:-2}
    depends_on:
      head: {condition: service_healthy}

  mlflow:
    <<: *image
    command: >-
      mlflow server --host 0.0.0.0 --workers 2 --allowed-hosts mlflow:5000,localhost:*,127.0.0.1:*
      --backend-store-uri postgresql+psycopg2://mlflow@postgres/mlflow --artifacts-destination s3://duoscope/artifacts
    environment:
      <<: *s3
      MLFLOW_S3_ENDPOINT_URL: http://objects:8333
      MLFLOW_SERVER_ENABLE_JOB_EXECUTION: "false"
      PGPASSWORD: ${POSTGRES_PASSWORD:?see the top of compose.yaml}
    ports: ["127.0.0.1:5000:5000"]
    healthcheck:
      test: wget -qO- http://127.0.0.1:5000/health
      interval: 5s
      retries: 24
    depends_on:
      postgres: {condition: service_healthy}
      bucket: {condition: service_completed_successfully}

  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: mlflow
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?see the top of compose.yaml}
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      test: pg_isready --host 127.0.0.1 --username mlflow
      interval: 3s
      retries: 20

  objects:
    image: chrislusf/seaweedfs:4.18
    restart: unless-stopped
    # Only the S3 gateway asks for a key, so the rest listens within the container.
    command: server -dir=/data -ip=127.0.0.1 -s3 -s3.ip.bind=0.0.0.0 -s3.port.iceberg=0 -master.telemetry=false -volume.max=0
    environment: *s3
    ports: ["127.0.0.1:8333:8333"]
    volumes: ["objects:/data"]

  bucket:
    <<: *image
    restart: on-failure
    command:
      - python
      - -c
      - |
        import boto3
        s3 = boto3.client("s3")
        if "duoscope" not in [bucket["Name"] for bucket in s3.list_buckets()["Buckets"]]:
            s3.create_bucket(Bucket="duoscope")
    environment: *s3
    depends_on: [objects]

volumes:
  postgres:
  objects:
