# See docs/deployment.md. Put POSTGRES_PASSWORD and any READERSTUDY_ setting in .env.
x-readerstudy: &readerstudy
  build: .
  restart: unless-stopped
  init: true
  env_file: .env
  environment:
    READERSTUDY_HOME: /data
    READERSTUDY_DATABASE_URL: postgresql://readerstudy@database/readerstudy
    PGPASSWORD: ${POSTGRES_PASSWORD:?}
    READERSTUDY_BROKER_URL: redis://broker:6379/0
    READERSTUDY_URL: ${READERSTUDY_URL:-http://localhost:8000}
    READERSTUDY_TIME_ZONE: ${READERSTUDY_TIME_ZONE:-UTC}
  volumes:
    - home:/data
    - backups:/backups
  depends_on:
    database: { condition: service_healthy }
    broker: { condition: service_started }

services:
  web:
    <<: *readerstudy
    command: serve --host 0.0.0.0 --web-processes 4 --queue none
    ports:
      - 127.0.0.1:8000:8000
    healthcheck:
      test: [CMD, python, -c, "import urllib.request; urllib.request.urlopen('http://localhost:8000/health/')"]
      start_period: 2m

  worker:
    <<: *readerstudy
    command: worker
    # The data loaders of `train` pass batches through shared memory.
    shm_size: 4gb

  database:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: readerstudy
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?}
    volumes:
      - database:/var/lib/postgresql/data
    healthcheck:
      test: [CMD, pg_isready, --host, localhost, --username, readerstudy]
      interval: 5s

  broker:
    image: redis:7
    restart: unless-stopped

volumes:
  home:
  backups:
  database:
