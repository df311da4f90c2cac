services:
  corestream:
    build: .
    ports:
      - "127.0.0.1:8000:8000"
    environment:
      CORESTREAM_REDIS_URL: redis://redis:6379
      # Left empty, a token is made at the first start: docker compose exec corestream cat /data/token
      CORESTREAM_TOKEN: ${CORESTREAM_TOKEN:-}
    volumes:
      - token:/data
    networks: [default, store]
    depends_on:
      redis:
        condition: service_healthy
    restart: unless-stopped
    stop_grace_period: 30s

  redis:
    image: redis:8
    command: [redis-server, --appendonly, "yes", --appendfsync, always, --save, "", --maxmemory-policy, noeviction]
    volumes:
      - redis:/data
    networks: [store]
    healthcheck:
      test: [CMD-SHELL, "redis-cli ping | grep -q PONG"]
      interval: 2s
      start_period: 120s
    restart: unless-stopped

networks:
  store:
    internal: true

volumes:
  redis:
  token:
