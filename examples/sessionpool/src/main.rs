//! `sessionpool crd`, `sessionpool manifests` and `sessionpool run`.

#[tokio::main]
async fn main() -> std::process::ExitCode {
    sessionpool::manager().main().await
}
