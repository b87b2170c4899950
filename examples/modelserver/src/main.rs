//! `modelserver crd`, `modelserver rbac` and `modelserver run`.

#[tokio::main(flavor = "current_thread")]
async fn main() -> std::process::ExitCode {
    modelserver::manager().main().await
}
