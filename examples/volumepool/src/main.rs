//! `volumepool crd`, `volumepool rbac` and `volumepool run`.

#[tokio::main]
async fn main() -> std::process::ExitCode {
    volumepool::manager().main().await
}
