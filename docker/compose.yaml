# A scheduler, a worker for each GPU, and a command that submits jobs. See docs/clusters.md.
#
#   mkdir -p out
#   export DISTMFCC_UID=$(id -u) DISTMFCC_GID=$(id -g)
#   docker compose -f docker/compose.yaml run --rm submit jobs/corpus.yaml
name: distmfcc

x-common: &common
  build:
    context: ..
    dockerfile: docker/Dockerfile
    args: {CUDA: "${DISTMFCC_CUDA:-13}"}
  user: "${DISTMFCC_UID:-1000}:${DISTMFCC_GID:-1000}"
  init: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

# Both folders have the host's paths, so job files and manifests need no change.
# A missing one is an error, since Docker would make it as root.
x-data: &data
  volumes:
    - type: bind
      source: ${DISTMFCC_INPUT:-${PWD}}
      target: ${DISTMFCC_INPUT:-${PWD}}
      read_only: true
      bind: {create_host_path: false}
    - type: bind
      source: ${DISTMFCC_OUTPUT:-${PWD}/out}
      target: ${DISTMFCC_OUTPUT:-${PWD}/out}
      bind: {create_host_path: false}
    - cache:/home/distmfcc

services:
  scheduler:
    <<: *common
    entrypoint: [dask, scheduler]
    command: [--host, "tcp://scheduler:8786", --dashboard-address, "scheduler:8787"]
    # Only the dashboard. Whoever reaches 8786 can run code on the workers.
    ports: ["127.0.0.1:${DISTMFCC_DASHBOARD:-8787}:8787"]
    restart: unless-stopped
    healthcheck: &healthcheck
      test:
        - CMD
        - python
        - -c
        - |
          from http.client import HTTPConnection
          server = HTTPConnection("scheduler:8787")
          server.request("GET", "/health")
          assert server.getresponse().status == 200
      interval: 5s
      timeout: 5s
      start_period: 2m

  worker:
    <<: [*common, *data]
    entrypoint: [dask, cuda, worker]
    command: ["tcp://scheduler:8786", --no-dashboard, --dashboard-address, "127.0.0.1:0"]
    environment:
      # Dask's own value gives freed memory back at once, which slows large temporaries.
      MALLOC_TRIM_THRESHOLD_: "134217728"
      # Tasks leave no results to spill, so a paused worker would never resume.
      DASK_DISTRIBUTED__WORKER__MEMORY__PAUSE: "False"
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, count: all, capabilities: [gpu]}]
    ulimits: {memlock: -1}
    # A worker exits with 0 when it loses its scheduler, so `on-failure` would not do.
    restart: unless-stopped
    stop_grace_period: 20s
    depends_on:
      scheduler: {condition: service_healthy}
    healthcheck:
      <<: *healthcheck
      test:
        - CMD
        - python
        - -c
        - |
          import json
          from http.client import HTTPConnection
          server = HTTPConnection("scheduler:8787")
          server.request("GET", "/json/counts.json")
          assert json.load(server.getresponse())["workers"]

  submit:
    <<: [*common, *data]
    profiles: [submit]
    entrypoint: [distmfcc, submit, --scheduler, "tcp://scheduler:8786"]
    working_dir: ${PWD}
    depends_on:
      worker: {condition: service_healthy}

volumes:
  cache:
    # One user cannot write in another's.
    name: distmfcc-cache-${DISTMFCC_UID:-1000}
