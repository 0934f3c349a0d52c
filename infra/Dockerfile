# One image for Ray's nodes and the MLflow server.
#   docker build -f infra/Dockerfile -t duoscope .                             for CPUs
#   docker build -f infra/Dockerfile -t duoscope:cuda --build-arg TORCH=cuda .   torch's own wheels bring CUDA
FROM python:3.11-slim-bookworm

ARG TORCH=cpu
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1

# KubeRay's probes use wget, and Ray's VM launcher rsync.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends rsync wget \
    && rm -rf /var/lib/apt/lists/*

COPY constraints.txt /source/
RUN case "$TORCH" in \
        cpu) index="--index-url https://download.pytorch.org/whl/cpu" ;; \
        cuda) index="" ;; \
        *) echo "TORCH is cpu or cuda" && exit 1 ;; \
    esac \
    && pip install --no-deps $index --constraint /source/constraints.txt torch torchvision

COPY . /source/
RUN pip install --constraint /source/constraints.txt "/source[server,sentence,clip]" && rm -r /source

RUN useradd --create-home --uid 1000 duoscope
USER 1000
WORKDIR /home/duoscope

# Without this file, a Ray head asks the cloud metadata services who it is.
RUN echo '{}' > ray_bootstrap_config.yaml
ENV HOME=/home/duoscope \
    RAY_AUTH_MODE=token \
    RAY_USAGE_STATS_ENABLED=0 \
    RAY_USAGE_STATS_REPORT_URL="" \
    RAY_SERVE_HTTP_PROXY_CALLBACK_IMPORT_PATH=duoscope.serving.guard.proxy_middleware \
    RAY_SERVE_RUN_USER_CODE_IN_SEPARATE_THREAD=0 \
    RAY_SERVE_RUN_ROUTER_IN_SEPARATE_LOOP=0 \
    RAY_SERVE_PROXY_USE_GRPC=1 \
    RAY_SERVE_REPLICA_GRPC_MAX_MESSAGE_LENGTH=1073741824 \
    MLFLOW_DISABLE_TELEMETRY=true \
    MLFLOW_MODEL_CATALOG_URI="" \
    HF_HUB_DISABLE_TELEMETRY=1 \
    ORT_DISABLE_TELEMETRY=1 \
    AWS_EC2_METADATA_DISABLED=true \
    NUMBA_CACHE_DIR=/home/duoscope/.cache/numba \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility

CMD ["duoscope", "doctor"]
