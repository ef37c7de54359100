# See docs/deployment.md.
FROM docker.io/library/node:22-bookworm-slim AS wheel
RUN apt-get update && apt-get install -y --no-install-recommends python3-pip
COPY . /source
RUN pip wheel --no-deps --wheel-dir /wheels /source

FROM docker.io/library/debian:bookworm-slim
# On a GPU, the `paper` preset calls torch.compile, which needs a compiler and Python's headers.
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates g++ python3-dev python3-venv tzdata \
    && rm -r /var/lib/apt/lists/*
# Debian's pip 23.0 rejects packages on PyTorch's index.
RUN python3 -m venv --upgrade-deps /opt/readerstudy
ENV PATH=/opt/readerstudy/bin:$PATH
# compose.gpu.yaml selects a CUDA build.
ARG TORCH_INDEX=https://download.pytorch.org/whl/cpu
RUN pip install --no-cache-dir --index-url "$TORCH_INDEX" torch==2.13.0
COPY --from=wheel /wheels /wheels
RUN pip install --no-cache-dir "$(echo /wheels/*.whl)[server,sana,fid]" \
    && useradd --create-home --uid 1000 readerstudy \
    && install -d -o readerstudy -g readerstudy -m 700 /data /backups
USER readerstudy
WORKDIR /home/readerstudy
ENV READERSTUDY_HOME=/data LANG=C.UTF-8 PYTHONUNBUFFERED=1
EXPOSE 8000
ENTRYPOINT ["readerstudy"]
CMD ["serve", "--host", "0.0.0.0"]
