# The build fetches the SDK from the git URL in Cargo.toml. For a file:// or private URL, first run:
#   mkdir -p .cargo && cargo vendor > .cargo/config.toml

FROM rust:1.95-slim-bookworm AS build
WORKDIR /src
COPY . .
RUN cargo build --release

FROM debian:bookworm-slim
# For a trace collector behind https.
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /src/target/release/runnerpool /controller
USER 65532:65532
EXPOSE 8080 8081
ENTRYPOINT ["/controller"]
CMD ["run"]
