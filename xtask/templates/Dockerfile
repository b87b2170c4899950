# The build fetches the SDK from the git URL in Cargo.toml. For a file:// or private URL, first run:
#   mkdir -p .cargo && cargo vendor > .cargo/config.toml

FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo build --release

FROM debian:bookworm-slim
# The program links to OpenSSL. The certificates are for a trace collector behind https.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends libssl3 ca-certificates \
    && rm -r /var/lib/apt/lists
COPY --from=build /src/target/release/runnerpool /controller
USER 65532:65532
EXPOSE 8080 8081
ENTRYPOINT ["/controller"]
CMD ["run"]
