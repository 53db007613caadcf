# docker compose up              starts both services
# docker compose run --rm demo   drives them, and shows the bytes that the link carried
#
# The services have no keys, so their ports are published on loopback only. Before you publish
# them further, set BITBANDIT_API_KEY and BITBANDIT_LINK_KEY and remove --allow-keyless.
name: bitbandit

x-container: &container
  build: .
  # Passes on signals, also while the kernels are still loading.
  init: true

x-health: &health
  interval: 5s
  timeout: 5s
  retries: 5
  # On a processor other than the one that built the image, the first start compiles the kernels.
  start_period: 300s

services:
  decision-maker:
    <<: *container
    command:
      - decision-maker
      - --host=0.0.0.0
      - --port=8000
      - --data-dir=/data
      - --controller-url=http://controller:8001
      - --allow-keyless
      - --allowed-hosts=decision-maker
    ports:
      - "127.0.0.1:8000:8000"
    volumes:
      - decision-maker-data:/data
    healthcheck:
      <<: *health
      test:
        - CMD
        - python
        - -c
        - import urllib.request; urllib.request.urlopen("http://127.0.0.1:8000/healthz")
    restart: unless-stopped

  controller:
    <<: *container
    command:
      - controller
      - --host=0.0.0.0
      - --port=8001
      - --data-dir=/data
      - --decision-maker-url=http://decision-maker:8000
      - --allow-keyless
      - --allowed-hosts=controller
    ports:
      - "127.0.0.1:8001:8001"
    volumes:
      - controller-data:/data
    healthcheck:
      <<: *health
      test:
        - CMD
        - python
        - -c
        - import urllib.request; urllib.request.urlopen("http://127.0.0.1:8001/healthz")
    restart: unless-stopped

  demo:
    <<: *container
    profiles: [demo]
    command:
      - demo
      - --decision-maker-url=http://decision-maker:8000
      - --controller-url=http://controller:8001
    depends_on:
      decision-maker:
        condition: service_healthy
      controller:
        condition: service_healthy

volumes:
  decision-maker-data:
  controller-data:
