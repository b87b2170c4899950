//! `sessionpool crd`, `sessionpool rbac` and `sessionpool run`.

#[tokio::main]
async fn main() -> std::process::ExitCode {
    sessionpool::manager().main().await
}
