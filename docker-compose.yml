# For more replicas: docker compose up --scale corestream=4
services:
  proxy:
    image: nginx:stable-alpine
    ports:
      - "127.0.0.1:8000:8000"
    configs:
      - source: proxy
        target: /etc/nginx/conf.d/default.conf
    depends_on: [corestream]
    restart: unless-stopped

  corestream:
    build: .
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

configs:
  proxy:
    content: |
      upstream replicas {
        zone replicas 256k;
        least_conn;
        # Docker's DNS has an address for each replica.
        resolver 127.0.0.11 valid=2s;
        server corestream:8000 resolve max_fails=0;
        keepalive 64;
      }
      server {
        listen 8000;
        # The service has its own limit on bodies, and events and fits must not wait for a buffer or a timeout.
        client_max_body_size 0;
        proxy_request_buffering off;
        proxy_buffering off;
        proxy_read_timeout 1h;
        proxy_send_timeout 1h;
        # The address of a replica that is gone may stay silent.
        proxy_connect_timeout 2s;
        large_client_header_buffers 4 64k;
        proxy_http_version 1.1;
        proxy_set_header Connection "";
        proxy_set_header Host $$http_host;
        location / {
          proxy_pass http://replicas;
        }
      }

networks:
  store:
    internal: true

volumes:
  redis:
  token:
