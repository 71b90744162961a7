# hostler beside a Gitea that publishes port 3000 on this host. Each job gets a container.
#   GITEA_TOKEN=... PLAIN_HTTP=true docker compose -f deploy/compose.yaml up -d
name: hostler

services:
  hostler:
    build:
      context: ..
      dockerfile: deploy/Dockerfile
    container_name: hostler
    command:
      - run
      - --forge=${GITEA_URL:-http://host.docker.internal:3000}
      - --token=env:GITEA_TOKEN
      - --labels=${LABELS:-}
      - --max-machines=${MAX_MACHINES:-4}
      - --listen=0.0.0.0:8470
      - --set=forges.main.plain_http=${PLAIN_HTTP:-false}
      - --set=server.url=https://hostler:8470
      # This container joins each machine's own network.
      - --set=providers.box.attach=hostler
    environment:
      # Taken from the shell or from deploy/.env. Only `up` needs it.
      GITEA_TOKEN:
    extra_hosts:
      - host.docker.internal:host-gateway
    ports:
      - 127.0.0.1:8470:8470
    volumes:
      - state:/var/lib/hostler
      - /var/run/docker.sock:/var/run/docker.sock
    # Root owns the socket on every host, while the number of its group differs.
    user: "0:0"
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    read_only: true
    tmpfs: [/tmp]
    restart: unless-stopped

networks:
  # hostler's way to the forge. No machine joins it.
  default:
    name: hostler

volumes:
  state:
