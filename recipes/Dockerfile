# docker build --build-arg STACKCHECK_URL=... .
FROM rust:1-bookworm AS stackcheck
ARG STACKCHECK_URL
RUN cargo install --git "$STACKCHECK_URL" --locked --root /stackcheck stackcheck

FROM python:3.12-slim-bookworm
COPY requirements.txt /tmp/
RUN python -m venv /opt/venv && /opt/venv/bin/pip install --no-cache-dir -r /tmp/requirements.txt

# The binary is mounted, and adds nothing to the image.
RUN --mount=from=stackcheck,source=/stackcheck/bin,target=/mnt \
    /mnt/stackcheck env /opt/venv --gpu h100 --driver 580.95.05
