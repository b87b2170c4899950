# From the repository's root:
#   docker build -f examples/myreplicaset/Dockerfile -t myreplicaset:0.1.0 .
# This file has not been built: the project's tests use no container engine.

FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo build --release --locked --package myreplicaset

FROM debian:bookworm-slim
# The program links to OpenSSL. The certificates are for a trace collector behind https.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends libssl3 ca-certificates \
    && rm -r /var/lib/apt/lists
COPY --from=build /src/target/release/myreplicaset /myreplicaset
USER 65532:65532
EXPOSE 8080 8081
ENTRYPOINT ["/myreplicaset"]
CMD ["run"]
