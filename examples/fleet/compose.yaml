# Two gateways that share a limit of 10 an hour through one Redis. From this folder:
#
#   docker compose up --build --detach
#
# Ask each six times. Ten requests pass in all, and the last two get 429:
#
#   for i in 1 2 3 4 5 6; do curl localhost:8081 localhost:8082; done
#
# Then try these, and ask again after each:
#
#   docker compose restart gateway-1              # still 429, as the count is in Redis
#   docker compose exec redis redis-cli flushall  # ten more pass, within a second
#   docker compose stop redis                     # each allows half of what it knew to be left
#   docker compose logs gateway-1                 # one line says that Redis is down
#   docker compose start redis                    # what passed meanwhile is charged

name: sluicegate-fleet

x-gateway: &gateway
  build: ../..
  volumes:
    - ./gateway.toml:/etc/sluicegate/gateway.toml:ro
  # Only so that the first requests are shared too: a gateway also starts without Redis.
  depends_on:
    redis:
      condition: service_healthy
  # A stop drains for up to 25 s.
  stop_grace_period: 30s

services:
  gateway-1:
    <<: *gateway
    ports: ["127.0.0.1:8081:8080"]

  gateway-2:
    <<: *gateway
    ports: ["127.0.0.1:8082:8080"]

  # It has no password, so its port is not published.
  redis:
    image: redis:7-alpine
    command: ["redis-server", "--appendonly", "yes"]  # so that the counts outlast a restart
    healthcheck:
      test: ["CMD", "redis-cli", "ping"]
      interval: 2s
