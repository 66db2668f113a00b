# docker build -t sluicegate .
# docker run -p 8080:8080 -p 8443:8443 -e UPSTREAM=http://api:3000 sluicegate
#
# For your own rules, mount a folder that holds a gateway.toml on /etc/sluicegate. To keep counts
# over restarts, mount a volume on /var/lib/sluicegate.
# A stop drains for up to 25 s, so allow for it with `--stop-timeout 30`.

FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo build --release --locked

FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates \
    && rm -rf /var/lib/apt/lists/* \
    && groupadd --gid 10001 sluicegate \
    && useradd --uid 10001 --gid 10001 --no-create-home --home-dir /var/lib/sluicegate \
        --shell /usr/sbin/nologin sluicegate \
    && install -d -o sluicegate -g sluicegate -m 0750 /var/lib/sluicegate \
    && install -d /etc/sluicegate
COPY --from=build /src/target/release/sluicegate /usr/local/bin/sluicegate
COPY --chmod=644 gateway.toml /etc/sluicegate/gateway.toml

# A number, so that Kubernetes can tell that it is not root.
USER 10001:10001
WORKDIR /var/lib/sluicegate
ENV LISTEN_IP=0.0.0.0 STATE_DIRECTORY=/var/lib/sluicegate
EXPOSE 8080 8443
HEALTHCHECK --interval=10s --timeout=8s --start-period=10s \
    CMD ["sluicegate", "health", "-c", "/etc/sluicegate/gateway.toml"]
ENTRYPOINT ["sluicegate"]
CMD ["run", "-c", "/etc/sluicegate/gateway.toml"]
