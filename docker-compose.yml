# docker compose up              starts both services
# docker compose run --rm demo   drives them, and shows the bytes that the link carried
#
# docker compose up --wait replica-1 replica-2
#   starts two decision makers on PostgreSQL (ports 8010 and 8012), and their controller (8011)
#
# docker compose up --wait mqtt-controller
#   starts Mosquitto, a decision maker (port 8020) and a controller (8021) that both dial out to it
#
# By default the services have no keys, so their ports are published on loopback only. Before you
# publish them further, set BITBANDIT_API_KEY and BITBANDIT_LINK_KEY and remove --allow-keyless.
# BITBANDIT_AGENT_KEY gives the controller an API key of its own.
name: bitbandit

x-decision-maker-keys: &decision-maker-keys
  BITBANDIT_API_KEY: ${BITBANDIT_API_KEY:-}
  BITBANDIT_LINK_KEY: ${BITBANDIT_LINK_KEY:-}

x-controller-keys: &controller-keys
  BITBANDIT_API_KEY: &agent-key ${BITBANDIT_AGENT_KEY:-${BITBANDIT_API_KEY:-}}
  BITBANDIT_LINK_KEY: ${BITBANDIT_LINK_KEY:-}

x-container: &container
  build: .
  # Passes on signals, also while the kernels are still loading.
  init: true

# The checks bypass any proxy that Docker gives to containers.
x-health: &health
  interval: 5s
  timeout: 5s
  retries: 5
  # On a processor other than the one that built the image, the first start compiles the kernels.
  start_period: 300s

x-decision-maker-health: &decision-maker-health
  <<: *health
  test:
    - CMD
    - python
    - -c
    - import urllib.request as r; r.build_opener(r.ProxyHandler({})).open("http://127.0.0.1:8000/healthz")

x-controller: &controller
  <<: *container
  build:
    context: .
    dockerfile: controller/Dockerfile
  environment: *controller-keys
  healthcheck:
    <<: *health
    test:
      - CMD
      - python
      - -c
      - import urllib.request as r; r.build_opener(r.ProxyHandler({})).open("http://127.0.0.1:8001/healthz")
  restart: unless-stopped

x-replica: &replica
  <<: *container
  profiles: [replicas]
  command:
    - decision-maker
    - --host=0.0.0.0
    - --port=8000
    - --database-url=postgresql://bitbandit@postgres:5432/bitbandit
    - --controller-url=http://replica-controller:8001
    # Each replica holds a connection open, so rewards come back through whichever is alive.
    - --link=websocket
    - --allow-keyless
    - --allowed-hosts=replica-1,replica-2
  environment:
    <<: *decision-maker-keys
    BITBANDIT_SHOWN_CONTROLLER_URL: http://localhost:8011
    PGPASSWORD: &password ${POSTGRES_PASSWORD:-bitbandit}
  depends_on:
    postgres:
      condition: service_healthy
    replica-controller:
      condition: service_healthy
  healthcheck: *decision-maker-health
  restart: unless-stopped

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
    environment:
      <<: *decision-maker-keys
      BITBANDIT_SHOWN_CONTROLLER_URL: http://localhost:8001
    ports:
      - "127.0.0.1:8000:8000"
    volumes:
      - decision-maker-data:/data
    healthcheck: *decision-maker-health
    restart: unless-stopped

  controller:
    <<: *controller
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

  demo:
    <<: *container
    profiles: [demo]
    command:
      - demo
      - --decision-maker-url=http://decision-maker:8000
      - --controller-url=http://controller:8001
    environment:
      BITBANDIT_API_KEY: ${BITBANDIT_API_KEY:-}
      BITBANDIT_AGENT_KEY: *agent-key
      # Docker may give containers a proxy, which could not reach the services.
      no_proxy: "*"
    depends_on:
      decision-maker:
        condition: service_healthy
      controller:
        condition: service_healthy

  replica-1:
    <<: *replica
    ports:
      - "127.0.0.1:8010:8000"

  replica-2:
    <<: *replica
    ports:
      - "127.0.0.1:8012:8000"

  # A controller serves the bandits of one database, so the replicas have their own.
  replica-controller:
    <<: *controller
    profiles: [replicas]
    command:
      - controller
      - --host=0.0.0.0
      - --port=8001
      - --data-dir=/data
      - --decision-maker-url=http://replica-1:8000
      - --allow-keyless
      - --allowed-hosts=replica-controller
    ports:
      - "127.0.0.1:8011:8001"
    volumes:
      - replica-controller-data:/data

  # It takes anyone, so its port is not published. Give it a login and TLS before you publish it.
  broker:
    image: eclipse-mosquitto:2
    profiles: [mqtt]
    command: [mosquitto, -c, /mosquitto-no-auth.conf]
    restart: unless-stopped

  mqtt-decision-maker:
    <<: *container
    profiles: [mqtt]
    command:
      - decision-maker
      - --host=0.0.0.0
      - --port=8000
      - --data-dir=/data
      - --link=mqtt
      - --broker-url=mqtt://broker:1883
      - --allow-keyless
    environment:
      <<: *decision-maker-keys
      BITBANDIT_SHOWN_CONTROLLER_URL: http://localhost:8021
    ports:
      - "127.0.0.1:8020:8000"
    volumes:
      - mqtt-decision-maker-data:/data
    depends_on: [broker]
    healthcheck: *decision-maker-health
    restart: unless-stopped

  mqtt-controller:
    <<: *controller
    profiles: [mqtt]
    command:
      - controller
      - --host=0.0.0.0
      - --port=8001
      - --data-dir=/data
      - --link=mqtt
      - --broker-url=mqtt://broker:1883
      - --allow-keyless
    ports:
      - "127.0.0.1:8021:8001"
    volumes:
      - mqtt-controller-data:/data
    depends_on:
      mqtt-decision-maker:
        condition: service_healthy

  postgres:
    image: postgres:15
    profiles: [replicas]
    environment:
      POSTGRES_USER: bitbandit
      POSTGRES_PASSWORD: *password
    volumes:
      - postgres-data:/var/lib/postgresql/data
    healthcheck:
      <<: *health
      # Over TCP, since the image's first start runs a passing server on the Unix socket.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=bitbandit]
    restart: unless-stopped

volumes:
  decision-maker-data:
  controller-data:
  replica-controller-data:
  mqtt-decision-maker-data:
  mqtt-controller-data:
  postgres-data:
