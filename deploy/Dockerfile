# From the repository root:  docker build -f deploy/Dockerfile -t jev .
# With --target sandbox, the image also has what the sandbox stage needs to run Python.

FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/src/target \
    cargo build --release --locked && cp target/release/jev /usr/local/bin/jev

FROM debian:bookworm-slim AS base
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates \
    && rm -rf /var/lib/apt/lists/* \
    && install -d -o 65532 -g 65532 /var/lib/jev
COPY --from=build /usr/local/bin/jev /usr/local/bin/jev
WORKDIR /var/lib/jev
EXPOSE 4318 9464
ENTRYPOINT ["jev"]
CMD ["run"]

FROM base AS sandbox
RUN apt-get update \
    && apt-get install -y --no-install-recommends bubblewrap python3 \
    && rm -rf /var/lib/apt/lists/*
USER 65532:65532

FROM base
USER 65532:65532
