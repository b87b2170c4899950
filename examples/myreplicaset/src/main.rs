//! `myreplicaset crd`, `myreplicaset rbac` and `myreplicaset run`.

#[tokio::main]
async fn main() -> std::process::ExitCode {
    myreplicaset::manager().main().await
}
