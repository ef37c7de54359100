# Gives the worker the host's NVIDIA GPUs. Add COMPOSE_FILE=compose.yaml:compose.gpu.yaml to .env.
services:
  worker:
    build:
      args:
        TORCH_INDEX: ${TORCH_INDEX:-https://pypi.org/simple}
    deploy:
      resources:
        reservations:
          devices:
            - { driver: nvidia, count: all, capabilities: [gpu] }
