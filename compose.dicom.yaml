# Publishes the DICOM ports of pacs.toml. Add COMPOSE_FILE=compose.yaml:compose.dicom.yaml to .env.
# IPv4 only: Docker may proxy IPv6, which hides a sender's address from the inbox.
services:
  web:
    ports:
      - ${DICOM_ADDRESS:-0.0.0.0}:${INBOX_PORT:-11112}:${INBOX_PORT:-11112}

  worker:
    ports:
      - ${DICOM_ADDRESS:-0.0.0.0}:${MOVE_PORT:-11113}:${MOVE_PORT:-11113}
